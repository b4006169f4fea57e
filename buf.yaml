version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # Chat and Watch both return StreamEvent, so that one reader serves both.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
breaking:
  use:
    - FILE
