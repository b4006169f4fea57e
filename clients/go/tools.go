package golemd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "golemd/gen/golemd/v1"
)

// Tool is a tool that the caller runs itself.
type Tool struct {
	Name        string
	Description string
	// InputSchema is the JSON Schema of the arguments. Empty means no arguments.
	InputSchema string
	// Run returns the result for the model, which is told of an error or a panic instead.
	// Calls may overlap. ctx ends when the chat does, or when the call has had another answer.
	Run func(ctx context.Context, arguments json.RawMessage) (string, error)
}

// Toolbox answers a turn's pending tool calls.
type Toolbox struct {
	Tools []Tool
	// Approve decides on a server's tool that needs approval: nil approves it, and an error
	// denies it with that reason. If it is unset, such calls wait for someone else's answer.
	Approve func(ctx context.Context, call *pb.ToolCall) error
}

// ChatWithTools is Chat that declares the toolbox's tools and answers each pending call
// in a goroutine of its own. An answer that cannot be delivered ends the loop with its error.
func (c *Client) ChatWithTools(ctx context.Context, request *pb.ChatRequest, toolbox Toolbox) iter.Seq2[*pb.StreamEvent, error] {
	request = withRequestID(request)
	for _, tool := range toolbox.Tools {
		request.Tools = append(request.Tools, &pb.Tool{
			Name: tool.Name, Description: tool.Description, InputSchemaJson: tool.InputSchema,
		})
	}
	return func(yield func(*pb.StreamEvent, error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		working := map[string]context.CancelFunc{}
		for event, err := range c.Chat(ctx, request) {
			if handle := toolbox.handler(event.GetToolCall()); handle != nil {
				// A copy, because the caller is free to change the event that it is given.
				call, turnID := proto.CloneOf(event.GetToolCall()), event.TurnId
				work, stop := context.WithCancel(ctx)
				working[call.Id] = stop
				go func() {
					err := c.answer(work, request.SessionKey, turnID, call, handle)
					// NotFound means that a reset erased the turn, which its completion will say.
					if err != nil && work.Err() == nil && status.Code(err) != codes.NotFound {
						cancel(err)
					}
				}()
			}
			answered := cmp.Or(event.GetToolAnswer().GetToolCallId(), event.GetToolResult().GetToolCallId())
			if stop, ok := working[answered]; ok {
				stop()
				delete(working, answered)
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

type handler func(context.Context, *pb.ToolCall) (result string, err error)

// handler returns nil for a call that is not this toolbox's to answer.
func (t Toolbox) handler(call *pb.ToolCall) handler {
	if !call.GetPending() {
		return nil
	}
	if call.Actor == pb.Actor_ACTOR_APPROVER && t.Approve != nil {
		return func(ctx context.Context, call *pb.ToolCall) (string, error) {
			return "", t.Approve(ctx, call)
		}
	}
	for _, tool := range t.Tools {
		if call.Actor == pb.Actor_ACTOR_CALLER && tool.Name == call.Name {
			return func(ctx context.Context, call *pb.ToolCall) (string, error) {
				return tool.Run(ctx, json.RawMessage(cmp.Or(call.ArgumentsJson, "{}")))
			}
		}
	}
	return nil
}

func (h handler) run(ctx context.Context, call *pb.ToolCall) (result string, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	return h(ctx, call)
}

func (c *Client) answer(ctx context.Context, sessionKey, turnID string, call *pb.ToolCall, handle handler) error {
	if call.Overflow != nil {
		err := c.retry(ctx, func() (err error) {
			call.ArgumentsJson, err = c.download(ctx, sessionKey, call.Overflow.BlobId)
			return err
		})
		if err != nil {
			return err
		}
	}
	send := func(result string, failure error) error {
		answer := answerTo(call, result, failure)
		answer.SessionKey, answer.TurnId = sessionKey, turnID
		return c.retry(ctx, func() error {
			_, err := c.Assistant.AnswerToolCall(ctx, answer)
			return err
		})
	}
	err := send(handle.run(ctx, call))
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.ResourceExhausted {
		// The answer was too large. The model is told so, or the turn would wait until it times out.
		err = send("", errors.New(status.Convert(err).Message()))
	}
	return err
}

func answerTo(call *pb.ToolCall, text string, failure error) *pb.AnswerToolCallRequest {
	if failure != nil {
		text = failure.Error()
	}
	text = strings.ToValidUTF8(text, "\uFFFD")
	if call.Actor == pb.Actor_ACTOR_APPROVER {
		approve := &pb.AnswerToolCallRequest_Approve{Approve: failure == nil}
		return &pb.AnswerToolCallRequest{ToolCallId: call.Id, Answer: approve, Reason: text}
	}
	result := &pb.AnswerToolCallRequest_Result{Result: text}
	return &pb.AnswerToolCallRequest{ToolCallId: call.Id, Answer: result, IsError: failure != nil}
}

func (c *Client) download(ctx context.Context, sessionKey, blobID string) (string, error) {
	stream, err := c.Assistant.DownloadBlob(ctx, &pb.DownloadBlobRequest{SessionKey: sessionKey, BlobId: blobID})
	if err != nil {
		return "", err
	}
	var content strings.Builder
	for {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return content.String(), nil
		}
		if err != nil {
			return "", err
		}
		content.Write(piece.Data)
	}
}
