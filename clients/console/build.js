/** Builds the console into the Python package. With --check, fails if what is there is stale. */

import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const OUT = "../../server/golemd_server/web/console";
const read = (path) => readFileSync(path, "utf8");

const { outputFiles, metafile } = await build({
  entryPoints: [
    { in: "src/main.tsx", out: "console" },
    { in: "src/styles/index.css", out: "console" },
    "src/index.html",
    "src/icon.svg",
  ],
  loader: { ".html": "copy", ".svg": "copy" },
  banner: { js: "/*! The licences of the libraries in this file are in licenses.txt. */" },
  legalComments: "none",
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2023",
  outdir: OUT,
  metafile: true,
  write: false,
});

const files = new Map(outputFiles.map(({ path, text }) => [basename(path), text]));
files.set("licenses.txt", licenses(Object.keys(metafile.outputs[`${OUT}/console.js`].inputs)));

for (const [name, text] of files) {
  const path = join(OUT, name);
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (!existsSync(path) || read(path) !== text) {
    console.error(`${name} is stale: run \`npm run build\` in clients/console and commit it`);
    process.exitCode = 1;
  }
}

/** The licence of each package that has code in the bundle. */
function licenses(inputs) {
  const sources = new Map();
  for (const input of inputs.toSorted()) {
    const folder = /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0];
    if (folder) sources.set(folder, [...(sources.get(folder) ?? []), input]);
  }
  const sections = [...sources].map(([folder, paths]) => {
    const { name, version, license } = JSON.parse(read(join(folder, "package.json")));
    const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
    const text = file ? read(join(folder, file)) : headers(paths);
    if (!text) throw new Error(`found no licence in ${name}`);
    return `${name} ${version}: ${license}\n\n${text.trim()}`;
  });
  // Those headers only refer to the Apache License. TypeScript's package has its text.
  sections.push(read("node_modules/typescript/LICENSE").trim());
  const rule = `\n\n${"=".repeat(80)}\n\n`;
  return `${["The golemd console includes these libraries.", ...sections].join(rule)}\n`
    .replaceAll("\r", "")
    .replace(/ +$/gm, "");
}

/** Some packages have no licence file, but a notice at the top of each source file. */
function headers(paths) {
  const found = paths.map((path) => /^\/\/ Copyright.*\n(\/\/( .*)?\n)*/.exec(read(path))?.[0]);
  return [...new Set(found.filter(Boolean))].join("\n\n").replace(/^\/\/ ?/gm, "");
}
