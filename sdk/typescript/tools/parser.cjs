// Lets Debian's ESLint 6 read TypeScript and current JavaScript. Debian ships Babel's ESLint
// parser without the module that its scope analysis needs, so this takes only its syntax tree.
"use strict";

const path = require("node:path");

const lib = path.dirname(require.resolve("@babel/eslint-parser"));
const { LocalClient } = require(path.join(lib, "client.cjs"));
const { normalizeESLintConfig } = require(path.join(lib, "configuration.cjs"));
const parse = require(path.join(lib, "parse.cjs"));

const client = new LocalClient();

/** Drops the types of values, whose names ESLint would take for variables. tsc checks those. */
function dropTypes(node, keys) {
  for (const name of ["typeAnnotation", "typeParameters", "returnType"]) delete node[name];
  for (const child of (keys[node.type] ?? []).flatMap((name) => node[name] ?? [])) if (child) dropTypes(child, keys);
}

exports.parseForESLint = (code, options) => {
  const babelOptions = { parserOpts: { plugins: options.filePath.endsWith(".ts") ? ["typescript"] : [] } };
  const ast = parse(code, normalizeESLintConfig({ ...options, requireConfigFile: false, babelOptions }), client);
  const visitorKeys = client.getVisitorKeys();
  dropTypes(ast, visitorKeys);
  return { ast, visitorKeys };
};
