/** A file of the session, as a button that saves it. */

import { useEffect, useState } from "preact/hooks";
import { useSession } from "./context.js";
import { Icon } from "./icons.js";

export function Attachment({ blobId, name }: { blobId: string; name?: string }) {
  const { client, sessionKey, attempt } = useSession();
  const [stored, setStored] = useState("");
  const shown = name || stored || "Attachment";

  // A message holds only the id. The name comes with the first piece of a download.
  useEffect(() => {
    if (name) return;
    const reading = new AbortController();
    const { signal } = reading;
    const pieces = client.connection.assistant.downloadBlob({ sessionKey, blobId }, { signal });
    pieces[Symbol.asyncIterator]()
      .next()
      .then(({ value }) => setStored(value?.blob?.name ?? ""))
      .catch(() => setStored(""))
      .finally(() => reading.abort());
    return () => reading.abort();
  }, [client, sessionKey, blobId, name]);

  async function save() {
    const file = await client.downloadFile(blobId, sessionKey);
    // Under its own type, an HTML file could be opened as a page of this origin.
    const href = URL.createObjectURL(new Blob([file], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: shown }).click();
    URL.revokeObjectURL(href);
  }

  return (
    <button type="button" class="file" aria-label={`Save ${shown}`} onClick={() => attempt(save)}>
      <Icon name="file" /> <bdi>{shown}</bdi>
    </button>
  );
}
