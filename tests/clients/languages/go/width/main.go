// Width takes an address, and the commands of tests/benchmarks/width/interfaces.py.
package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

var (
	ctx      = context.Background()
	client   = must(golemd.Dial(os.Args[1]))
	out      = bufio.NewWriter(os.Stdout)
	watchers []grpc.ServerStreamingClient[pb.StreamEvent]
	answer   = func(context.Context, json.RawMessage) (string, error) { return "answered", nil }
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func show(event *pb.StreamEvent) {
	must(fmt.Fprint(out, event.GetText().GetContent(), event.GetThinking().GetContent(), event.GetToolCall().GetArgumentsJson()))
}

func run(command, key, argument string) {
	count, _ := strconv.Atoi(argument)
	chat := &pb.ChatRequest{SessionKey: key, Message: "hi"}
	switch command {
	case "chat":
		for event, err := range client.Chat(ctx, chat) {
			show(must(event, err))
		}
	case "tools":
		for event, err := range client.ChatWithTools(ctx, chat, golemd.Toolbox{Tools: []golemd.Tool{{Name: "t", Run: answer}}}) {
			show(must(event, err))
		}
	case "watch":
		for number := range count {
			request := &pb.WatchRequest{SessionKey: strings.ReplaceAll(key, "#", strconv.Itoa(number))}
			watchers = append(watchers, must(client.Assistant.Watch(ctx, request)))
		}
		for _, events := range watchers {
			must(events.Recv())
		}
	case "drain":
		for _, events := range watchers {
			for left := count; left > 0; {
				event := must(events.Recv())
				show(event)
				if event.GetCompletion() != nil {
					left--
				}
			}
		}
	case "history":
		request := &pb.GetHistoryRequest{SessionKey: key, PageSize: 1000}
		for more := true; more; more = request.PageToken != "" {
			page := must(client.Assistant.GetHistory(ctx, request))
			for _, message := range page.Messages {
				must(fmt.Fprint(out, message.Body))
			}
			request.PageToken = page.NextPageToken
		}
	case "reset":
		must(client.Assistant.ResetSession(ctx, &pb.ResetSessionRequest{SessionKey: key}))
	case "list":
		request := &pb.ListSessionsRequest{PageSize: 1000}
		for more := true; more; more = request.PageToken != "" {
			page := must(client.Assistant.ListSessions(ctx, request))
			for _, session := range page.Sessions {
				must(fmt.Fprintln(out, session.SessionKey))
			}
			request.PageToken = page.NextPageToken
		}
	case "upload":
		upload := must(client.Assistant.UploadBlob(ctx))
		for data := range slices.Chunk(must(os.ReadFile(argument)), 1<<20) {
			must(0, upload.Send(&pb.UploadBlobRequest{SessionKey: key, Data: data}))
		}
		must(fmt.Fprint(out, must(upload.CloseAndRecv()).Blob.Id))
	case "download":
		pieces := must(client.Assistant.DownloadBlob(ctx, &pb.DownloadBlobRequest{SessionKey: key, BlobId: argument}))
		digest := sha256.New()
		for piece, err := pieces.Recv(); err != io.EOF; piece, err = pieces.Recv() {
			digest.Write(must(piece, err).Data)
		}
		must(fmt.Fprintf(out, "%x", digest.Sum(nil)))
	case "patch":
		lease := must(client.Replies.AcquireLease(ctx, &pb.AcquireLeaseRequest{WorkerId: key})).Lease.Id
		must(client.Replies.OpenReply(ctx, &pb.OpenReplyRequest{LeaseId: lease, SessionKey: key, ReplyId: "r"}))
		patch := &pb.PatchReplyRequest{LeaseId: lease, SessionKey: key, ReplyId: "r", Append: &pb.Append{}}
		for number := range count {
			patch.Append.Text = fmt.Sprintf("w%dx ", number)
			patch.Append.Offset = must(client.Replies.PatchReply(ctx, patch)).BodyBytes
		}
		patch.Append, patch.Finish = nil, &pb.Finish{}
		must(client.Replies.PatchReply(ctx, patch))
		run("history", key, "")
	default:
		log.Fatal("unknown command ", command)
	}
}

func main() {
	lines := bufio.NewScanner(io.MultiReader(strings.NewReader("history none 0\n"), os.Stdin))
	for lines.Scan() {
		words := strings.SplitN(lines.Text(), " ", 3)
		run(words[0], words[1], words[2])
		must(fmt.Fprint(out, "\x00"))
		must(0, out.Flush())
	}
}
