// Package golemd calls a golemd server. It adds three things to the generated stubs in
// golemd/gen/golemd/v1: a connection that notices a dead peer, a Chat that resumes after
// a lost connection, and the running of the caller's own tools.
package golemd

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "golemd/gen/golemd/v1"
)

// Client is a connection to golemd. It is safe for concurrent use; set its timeouts first.
type Client struct {
	// Conn serves other stubs, such as the standard health client.
	Conn *grpc.ClientConn
	// Assistant and Replies are the bare stubs. Their calls are not retried.
	Assistant pb.AssistantServiceClient
	Replies   pb.ReplyServiceClient
	// ConnectTimeout is how long a chat tries a server that has never answered one.
	ConnectTimeout time.Duration
	// RetryFor is how long it tries once the server has.
	RetryFor time.Duration
	// SilenceTimeout is how long a stream may be silent before it counts as dropped.
	// The server sends a heartbeat after about 15 idle seconds.
	SilenceTimeout time.Duration

	answered atomic.Bool
}

// Dial makes a client for "host:port" or "unix:/path". It connects on first use, and
// without TLS unless the options hold grpc.WithTransportCredentials.
func Dial(address string, options ...grpc.DialOption) (*Client, error) {
	// By default gRPC waits up to two minutes to reconnect, which outlasts RetryFor.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = firstDelay, maxDelay
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		// Without pings, a resumed stream would be opened on the same dead connection.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
	}
	conn, err := grpc.NewClient(address, append(defaults, options...)...)
	if err != nil {
		return nil, err
	}
	return &Client{
		Conn:           conn,
		Assistant:      pb.NewAssistantServiceClient(conn),
		Replies:        pb.NewReplyServiceClient(conn),
		ConnectTimeout: 5 * time.Second,
		RetryFor:       60 * time.Second,
		SilenceTimeout: 45 * time.Second,
	}, nil
}

// Close ends the connection and every call on it. Turns go on in the server.
func (c *Client) Close() error {
	return c.Conn.Close()
}

// WithAPIKey sends the key with every call. An empty key sends nothing.
func WithAPIKey(key string) grpc.DialOption {
	if key == "" {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithPerRPCCredentials(bearer(key))
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity is false because loopback and service meshes carry plain gRPC.
func (bearer) RequireTransportSecurity() bool { return false }

// ErrorInfo returns why golemd refused a call, or nil for any other error.
// Its Reason is an ErrorReason without the prefix, such as "CURSOR_OUT_OF_RANGE".
func ErrorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}
