"""Every stated limit of size. docs/limits.md and the proto comments repeat them."""

KIB = 1024
MIB = 1024 * KIB

SESSION_KEY_BYTES = 512
ID_BYTES = 256
MESSAGE_BYTES = MIB
PAYLOAD_BYTES = 256 * KIB
CONTEXT_BYTES = 256 * KIB
OPTIONS_BYTES = 256 * KIB
JSON_DEPTH = 100
ONE_OFF_BYTES = 16 * MIB
TOOLS = 128
TOOLS_BYTES = MIB
REASON_BYTES = 4 * KIB
TITLE_BYTES = KIB
METADATA_BYTES = 64 * KIB

BLOB_BYTES = 32 * MIB
BLOBS_PER_MESSAGE = 32

BODY_BYTES = 2 * MIB
THINKING_BYTES = 2 * MIB
PARTS = 10_000
# All of one turn's events together, replaced bodies and parts included.
TURN_BYTES = 64 * MIB
NOTICE_BYTES = 4 * KIB
# Content over PART_BYTES goes to a blob and leaves a preview.
PART_BYTES = 256 * KIB
PREVIEW_BYTES = 32 * KIB
SNAPSHOT_PARTS_BYTES = MIB

# Together these keep the list of a worker's unfinished replies under 4 MiB.
WORKER_PROMPTS = 3000
OPEN_REPLIES_PER_LEASE = 1000
OPEN_REPLIES_PER_SESSION = 100

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
PAGE_BYTES = 3 * MIB
