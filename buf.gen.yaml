# Run `make generate`, which pins the plugins and also writes the Python stubs.
version: v2
clean: true
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
  - local: .tools/generate/bin/protoc-gen-go
    out: clients/go/gen
    opt: paths=source_relative
  - local: .tools/generate/bin/protoc-gen-go-grpc
    out: clients/go/gen
    opt: paths=source_relative
