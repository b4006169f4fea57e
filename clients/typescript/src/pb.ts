/** Every message, enum and service of the golemd.v1 API. */

export * from "./gen/golemd/v1/assistant_pb.js";
export * from "./gen/golemd/v1/errors_pb.js";
export * from "./gen/golemd/v1/events_pb.js";
export * from "./gen/golemd/v1/message_pb.js";
export * from "./gen/golemd/v1/options_pb.js";
export * from "./gen/golemd/v1/reply_pb.js";
