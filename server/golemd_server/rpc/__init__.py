"""The gRPC edge. Nothing below it imports grpc."""
