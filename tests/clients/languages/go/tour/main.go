// Tour takes an address, a client's key and a worker's key. Every language's tour prints the same.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	health "google.golang.org/grpc/health/grpc_health_v1"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

const session = "tour"

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	dial := func(key string) *golemd.Client { return must(golemd.Dial(os.Args[1], golemd.WithAPIKey(key))) }

	stranger := dial("")
	state := must(health.NewHealthClient(stranger.Conn).Check(ctx, &health.HealthCheckRequest{}))
	fmt.Println("serving", state.Status == health.HealthCheckResponse_SERVING)
	_, err := stranger.Assistant.GetAssistant(ctx, &pb.GetAssistantRequest{})
	fmt.Println("without a key", golemd.ErrorInfo(err).GetReason())

	client := dial(os.Args[2])
	fmt.Print("chat ")
	for event, err := range client.Chat(ctx, &pb.ChatRequest{SessionKey: session, Message: "one"}) {
		fmt.Print(must(event, err).GetText().GetContent())
	}
	fmt.Println()
	for event, err := range client.Chat(ctx, &pb.ChatRequest{SessionKey: session, Message: "two"}) {
		if must(event, err).GetText() != nil {
			request := &pb.CancelRequest{SessionKey: session, TurnId: event.TurnId}
			fmt.Println("cancelled", must(client.Assistant.Cancel(ctx, request)).Cancelled)
		}
		if end := event.GetCompletion(); end != nil {
			fmt.Println("aborted", end.Status == pb.CompletionStatus_COMPLETION_STATUS_ABORTED, end.Text)
		}
	}
	count := func() int {
		return len(must(client.Assistant.GetHistory(ctx, &pb.GetHistoryRequest{SessionKey: session})).Messages)
	}
	fmt.Println("messages", count())
	must(client.Assistant.ResetSession(ctx, &pb.ResetSessionRequest{SessionKey: session}))
	fmt.Println("messages after the reset", count())

	replies := dial(os.Args[3]).Replies
	lease := must(replies.AcquireLease(ctx, &pb.AcquireLeaseRequest{WorkerId: "tour"})).Lease.Id
	must(replies.OpenReply(ctx, &pb.OpenReplyRequest{LeaseId: lease, SessionKey: session, ReplyId: "reply"}))
	patch := &pb.PatchReplyRequest{LeaseId: lease, SessionKey: session, ReplyId: "reply", Append: &pb.Append{Text: "héllo"}}
	receipt := must(replies.PatchReply(ctx, patch))
	patch.Append, patch.Finish = &pb.Append{Text: " world", Offset: receipt.BodyBytes}, &pb.Finish{}
	must(replies.PatchReply(ctx, patch))
	stored := must(replies.GetMessage(ctx, &pb.GetMessageRequest{SessionKey: session, MessageId: "reply"}))
	fmt.Println("patched", stored.Message.Body)
}
