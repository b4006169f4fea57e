/**
 * Cuts a very long paragraph into boxes. A browser lays a paragraph out as a whole, at each
 * change and in more than linear time, but leaves alone a box that has not changed.
 */

import { type ComponentChild, isValidElement, toChildArray } from "preact";

const RUN_LENGTH = 4000;
// A box ends its line. So a cut is best after a sentence, and else where a line could break.
const SENTENCE = /^.{0,500}?(?:[.!?] |[。！？])/su;
const WORD = /^.*?(?: |\p{Ideographic}(?=\p{Ideographic}))/su;

/** The same inline content, whose runs stay as they are when more is added to its end. */
export function inRuns(children: ComponentChild[]): ComponentChild[] {
  const boxes: ComponentChild[] = [];
  let run: ComponentChild[] = [];
  let room = RUN_LENGTH;
  const endRun = () => {
    boxes.push(<span class="run">{run}</span>);
    [run, room] = [[], RUN_LENGTH];
  };
  for (let child of children) {
    while (typeof child === "string" && child.length > room) {
      const start = Math.max(room, 0);
      const rest = child.slice(start);
      const found = SENTENCE.exec(rest) ?? WORD.exec(rest);
      if (!found) break;
      const head = child.slice(0, start + found[0].length);
      run.push(head.endsWith(" ") ? head.slice(0, -1) : head);
      endRun();
      // At the end of a box, a space would be left out of text that is copied.
      if (head.endsWith(" ")) boxes.push(" ");
      child = child.slice(head.length);
    }
    run.push(child);
    room -= lengthOf(child);
    if (room < RUN_LENGTH / 2 && isValidElement(child) && child.type === "br") endRun();
  }
  if (boxes.length === 0) return children;
  if (run.some((child) => child !== "")) endRun();
  return boxes;
}

function lengthOf(child: ComponentChild): number {
  if (typeof child === "string") return child.length;
  const inside = toChildArray(isValidElement(child) ? child.props.children : []);
  return inside.reduce((sum: number, each) => sum + lengthOf(each), 0);
}
