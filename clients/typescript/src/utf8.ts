/** Sequences and offsets count UTF-8 bytes, and JavaScript strings do not. */

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export function toUtf8(text: string): Uint8Array {
  return encoder.encode(text);
}

/** The end of a text that fills at most this many bytes. The cut must be between characters. */
export function lastBytes(text: string, count: number): string {
  const bytes = toUtf8(text);
  return bytes.length <= count ? text : decoder.decode(bytes.subarray(-count));
}

/** The nearest offset, at or before this one, that is not inside a character. */
export function characterStart(bytes: Uint8Array, offset: number): number {
  let start = Math.min(offset, bytes.length);
  while (((bytes[start] ?? 0) & 0xc0) === 0x80) start--;
  return start;
}
