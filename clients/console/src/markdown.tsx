/** Markdown as elements. No HTML is ever parsed, so text cannot become markup. */

import MarkdownIt, { type Env, type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { memo } from "preact/compat";
import { useRef } from "preact/hooks";
import { inRuns } from "./runs.js";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// Emphasis can nest without end, and drawing recurses.
const DEEPEST = 40;

/** The start of a text, whose blocks no further text can change. */
interface Finished {
  text: string;
  blocks: ComponentChild[];
}

const NOTHING: Finished = { text: "", blocks: [] };

/** As the text grows, only its open end is parsed and drawn again. */
export const Markdown = memo(({ text }: { text: string }) => {
  const last = useRef(NOTHING);
  const [finished, open] = split(text, text.startsWith(last.current.text) ? last.current : NOTHING);
  last.current = finished;
  return <div class="markdown">{[...finished.blocks, ...open]}</div>;
});

function split(text: string, before: Finished): [Finished, ComponentChild[]] {
  const rest = text.slice(before.text.length);
  const found: Env = {};
  const tokens = parser.parse(rest, found);
  // A link's definition reaches into every other block.
  if (found.references) {
    return before === NOTHING ? [NOTHING, elements(tokens)] : split(text, NOTHING);
  }
  const lines = rest.split(/(?<=\n|\r(?!\n))/);
  // A block ends the one before it for good once it has two whole lines, which may be a table's.
  const cut = tokens.findLastIndex(
    ({ level, map }) => level === 0 && map && map[0] < lines.length - 2,
  );
  const line = tokens[cut]?.map?.[0];
  if (!line) return [before, elements(tokens)];
  const finished = {
    text: before.text + lines.slice(0, line).join(""),
    blocks: [...before.blocks, ...elements(tokens.slice(0, cut))],
  };
  return [finished, elements(tokens.slice(cut))];
}

/** The parser gives a flat list, in which a pair of tokens opens and closes each element. */
function elements(tokens: Token[]): ComponentChild[] {
  const open: { token: Token; siblings: ComponentChild[] }[] = [];
  let children: ComponentChild[] = [];
  let tooDeep = 0;
  for (const token of tokens) {
    if (token.nesting === 0) {
      children.push(leaf(token));
    } else if (tooDeep > 0 || (token.nesting === 1 && open.length === DEEPEST)) {
      tooDeep += token.nesting;
    } else if (token.nesting === 1) {
      open.push({ token, siblings: children });
      children = [];
    } else {
      const parent = open.pop();
      parent?.siblings.push(branch(parent.token, children));
      children = parent?.siblings ?? children;
    }
  }
  return children;
}

function leaf(token: Token): ComponentChild {
  switch (token.type) {
    case "inline":
      return inRuns(elements(token.children ?? []));
    case "fence":
    case "code_block":
      return (
        <pre tabindex={0}>
          <code>{token.content}</code>
        </pre>
      );
    case "code_inline":
      return <code>{token.content}</code>;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    case "image":
      // Loading it would tell its host whatever the model put in the URL.
      return link(token.attrGet("src"), `Image: ${token.content || "untitled"}`);
    default:
      return token.content;
  }
}

function branch(token: Token, children: ComponentChild[]): ComponentChild {
  const { tag } = token;
  if (token.hidden) return children;
  if (tag === "a") return link(token.attrGet("href"), children);
  if (tag === "ol") return <ol start={Number(token.attrGet("start") ?? 1)}>{children}</ol>;
  if (tag === "table") return <table tabindex={0}>{children}</table>;
  if (tag === "th" || tag === "td") {
    return h(tag, { class: String(token.attrGet("style") ?? "").split(":")[1] }, children);
  }
  // The page has the first two levels of heading.
  if (token.type === "heading_open") {
    return h(Number(tag[1]) <= 2 ? "h3" : "h4", { dir: "auto" }, children);
  }
  return h(tag, tag === "p" ? { dir: "auto" } : null, children);
}

function link(url: string | number | null, children: ComponentChild): ComponentChild {
  const href = String(url);
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return children;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}
