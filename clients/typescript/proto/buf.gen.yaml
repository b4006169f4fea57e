# Standard messages that protobuf-es does not ship. `make generate` runs this from the root.
version: v2
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
