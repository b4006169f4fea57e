package golemd

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "golemd/gen/golemd/v1"
)

var (
	errSilent = status.Error(codes.Unavailable, "the stream went silent")
	errCut    = status.Error(codes.Unavailable, "the stream ended before the turn's completion")
)

// Chat sends a message and yields its turn's events, without heartbeats. The last pair is
// the turn's one completion, or an error. A lost connection or a restart of the server is
// resumed with no gap and no repeat, and never runs the turn twice.
//
// Leaving the loop or ending ctx cancels the call. The turn goes on in the server unless
// the request set CancelOnDisconnect. Ranging again replays the same turn.
func (c *Client) Chat(ctx context.Context, request *pb.ChatRequest) iter.Seq2[*pb.StreamEvent, error] {
	request = withRequestID(request)
	return func(yield func(*pb.StreamEvent, error) bool) {
		// gRPC reports text that is not UTF-8 as Internal, which would be retried in vain.
		if _, err := proto.Marshal(request); err != nil {
			yield(nil, status.Error(codes.InvalidArgument, err.Error()))
			return
		}
		turn := turnReader{client: c, request: request, yield: yield}
		for {
			err := turn.read(ctx)
			if err == nil {
				return
			}
			if err := turn.outage.wait(ctx, c, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// withRequestID returns a copy, so that the caller can send its request again as a new turn.
func withRequestID(request *pb.ChatRequest) *pb.ChatRequest {
	request = proto.CloneOf(request)
	if request.RequestId == "" {
		request.RequestId = rand.Text()
	}
	return request
}

// turnReader follows one turn over as many streams as it takes.
type turnReader struct {
	client   *Client
	request  *pb.ChatRequest
	yield    func(*pb.StreamEvent, error) bool
	turnID   string
	sequence int64
	outage   outage
}

// open sends the request until a stored event has named the turn, and watches from then on.
func (t *turnReader) open(ctx context.Context) (grpc.ServerStreamingClient[pb.StreamEvent], error) {
	if t.turnID == "" {
		return t.client.Assistant.Chat(ctx, t.request)
	}
	return t.client.Assistant.Watch(ctx, &pb.WatchRequest{
		SessionKey: t.request.SessionKey, TurnId: t.turnID, AfterSequence: t.sequence,
	})
}

// read yields one stream's events. It returns nil once the turn ends or the caller leaves.
func (t *turnReader) read(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(t.client.SilenceTimeout, func() { cancel(errSilent) })
	defer silence.Stop()

	stream, err := t.open(ctx)
	if err != nil {
		return whyEnded(ctx, err)
	}
	var refusal *pb.StreamEvent
	for {
		silence.Reset(t.client.SilenceTimeout)
		event, err := stream.Recv()
		if err != nil {
			return whyEnded(ctx, err)
		}
		// The time that the caller spends on an event is not the server's silence.
		silence.Stop()
		t.outage = outage{}
		t.client.answered.Store(true)
		switch {
		case event.GetCompletion() != nil:
			if (refusal == nil || t.yield(refusal, nil)) && t.yield(event, nil) {
				// Reading the status lets the server record the call as OK, not as cancelled.
				silence.Reset(t.client.SilenceTimeout)
				_, _ = stream.Recv()
			}
			return nil
		case event.GetError() != nil && event.Sequence == 0:
			// Held for its completion: if the stream breaks here, the retry may be accepted.
			refusal = event
		case event.Sequence > 0:
			t.turnID, t.sequence = event.TurnId, event.Sequence
			if !t.yield(event, nil) {
				return nil
			}
		}
	}
}

func whyEnded(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, io.EOF):
		return errCut
	default:
		return err
	}
}
