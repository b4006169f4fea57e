/** Markdown as elements. No HTML is ever parsed, so text cannot become markup. */

import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { memo } from "preact/compat";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// Emphasis can nest without end, and drawing recurses.
const DEEPEST = 40;

export const Markdown = memo(({ text }: { text: string }) => (
  <div class="markdown">{elements(parser.parse(text, {}))}</div>
));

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
      return elements(token.children ?? []);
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
