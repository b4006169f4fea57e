/** The box to write in. A draft stays in it until the server has stored it. */

import { Code, newRequestId } from "golemd/browser";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { focusComposer, type OpenSession, useSession } from "./context.js";
import { Icon } from "./icons.js";
import { hasStatus } from "./problems.js";

/** Sending the same draft again repeats its request id, so that it cannot run twice. */
interface Draft {
  text: string;
  files: File[];
  requestId: string;
  blobIds: string[];
}

export function Composer(props: {
  name: string;
  runningTurnId: string | undefined;
  onSent: () => void;
}) {
  const session = useSession();
  const { client, sessionKey, attempt } = session;
  const [text, setText] = useState(() => sessionStorage.getItem(`draft:${sessionKey}`) ?? "");
  const [files, setFiles] = useState<File[]>([]);
  const [isSending, setSending] = useState(false);
  const unsure = useRef<Draft | undefined>(undefined);
  const picker = useRef<HTMLInputElement>(null);
  const isBlank = !text.trim() && files.length === 0;

  useEffect(focusComposer, []);
  // Not useEffect, which waits for a frame that a reload may never draw.
  useLayoutEffect(() => {
    sessionStorage.removeItem(`draft:${sessionKey}`);
    try {
      if (text) sessionStorage.setItem(`draft:${sessionKey}`, text);
    } catch {
      // Past the browser's quota, the draft is only in the box.
    }
  }, [sessionKey, text]);

  async function submit(event: Event) {
    event.preventDefault();
    if (isBlank || isSending) return;
    const last = unsure.current;
    const isRepeat = last?.text === text && last.files === files;
    const draft = isRepeat ? last : { text, files, requestId: newRequestId(), blobIds: [] };
    unsure.current = draft;
    setSending(true);
    focusComposer();
    await attempt(async () => {
      await send(session, draft).catch((error) => {
        if (!hasStatus(error, Code.Unavailable)) unsure.current = undefined;
        throw error;
      });
      unsure.current = undefined;
      props.onSent();
      // What was typed or attached meanwhile belongs to the next message.
      setText((now) => (now.startsWith(text) ? now.slice(text.length) : now));
      setFiles((now) => now.filter((file) => !files.includes(file)));
    });
    setSending(false);
  }

  function attach(chosen: FileList | null | undefined, event: Event) {
    if (!chosen?.length) return;
    event.preventDefault();
    setFiles([...files, ...chosen]);
    if (picker.current) picker.current.value = "";
  }

  function detach(file: File) {
    setFiles(files.filter((other) => other !== file));
    focusComposer();
  }

  function stop() {
    focusComposer();
    attempt(() => client.cancel(sessionKey, { turnId: props.runningTurnId }));
  }

  return (
    <form
      class="composer"
      onSubmit={submit}
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => attach(event.dataTransfer?.files, event)}
    >
      {files.length > 0 && (
        <ul class="files" aria-label="Attachments">
          {files.map((file) => (
            <li key={file} class="file">
              <Icon name="file" /> <bdi>{file.name}</bdi>
              <button
                type="button"
                class="quiet"
                aria-label={`Remove ${file.name}`}
                onClick={() => detach(file)}
              >
                <Icon name="close" />
              </button>
            </li>
          ))}
        </ul>
      )}
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={(event) => attach(event.currentTarget.files, event)}
      />
      <button
        type="button"
        class="quiet round"
        aria-label="Attach files"
        onClick={() => picker.current?.click()}
      >
        <Icon name="clip" />
      </button>
      <textarea
        id="message"
        aria-label="Message"
        placeholder={`Message ${props.name}`}
        rows={1}
        dir="auto"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onPaste={(event) => {
          // A word processor puts a picture of its text on the clipboard too.
          const pasted = event.clipboardData;
          if (!pasted?.getData("text/plain")) attach(pasted?.files, event);
        }}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
        }}
      />
      {props.runningTurnId && (
        <button type="button" class="round" aria-label="Stop" onClick={stop}>
          <Icon name="stop" />
        </button>
      )}
      <button type="submit" class="primary round" aria-label="Send" disabled={isBlank || isSending}>
        <Icon name="send" />
      </button>
    </form>
  );
}

/** Leaves the call once the turn is stored: the session's one stream shows the rest. */
async function send({ client, sessionKey }: OpenSession, draft: Draft): Promise<void> {
  const { requestId, blobIds } = draft;
  for (const file of draft.files.slice(blobIds.length)) {
    blobIds.push((await client.uploadFile(file, sessionKey)).id);
  }
  for await (const { event } of client.chat(draft.text, { sessionKey, requestId, blobIds })) {
    if (event.case === "accepted") return;
    if (event.case === "error") throw new Error(event.value.message);
  }
}
