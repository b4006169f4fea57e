// Worker answers each prompt with the same words in capitals, a patch for each word.
// The assistant needs `engine: worker`. It exits if it loses the server or its lease.
//
//	go run ./examples/worker 127.0.0.1:50051
package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: worker ADDRESS")
	}
	client, err := golemd.Dial(os.Args[1], golemd.WithAPIKey(os.Getenv("GOLEMD_TOKEN")))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := work(ctx, client.Replies); ctx.Err() == nil {
		log.Fatal(err)
	}
}

func work(ctx context.Context, replies pb.ReplyServiceClient) error {
	acquired, err := replies.AcquireLease(ctx, &pb.AcquireLeaseRequest{WorkerId: "go-" + rand.Text()})
	if err != nil {
		return err
	}
	lease := acquired.Lease
	defer release(replies, lease)
	go renew(ctx, replies, lease)

	deliveries, err := replies.Subscribe(ctx, &pb.SubscribeRequest{LeaseId: lease.Id})
	if err != nil {
		return err
	}
	for {
		delivery, err := deliveries.Recv()
		if err != nil {
			return err
		}
		if prompt := delivery.GetPrompt(); prompt != nil {
			go func() {
				// A cancelled or reset turn refuses the next patch, which ends this answer.
				if err := answer(ctx, replies, lease, prompt); err != nil {
					log.Printf("reply %s: %v", prompt.ReplyId, err)
				}
			}()
		}
	}
}

func answer(ctx context.Context, replies pb.ReplyServiceClient, lease *pb.Lease, prompt *pb.Prompt) error {
	words := strings.SplitAfter(strings.ToUpper(prompt.Message.Body), " ")
	var offset int32
	for index, word := range words {
		patch := &pb.PatchReplyRequest{
			LeaseId: lease.Id, SessionKey: prompt.SessionKey, ReplyId: prompt.ReplyId,
			Append: &pb.Append{Text: word, Offset: offset},
		}
		if index == len(words)-1 {
			patch.Finish = &pb.Finish{}
		}
		receipt, err := replies.PatchReply(ctx, patch)
		if err != nil {
			return err
		}
		offset = receipt.BodyBytes
	}
	return nil
}

func renew(ctx context.Context, replies pb.ReplyServiceClient, lease *pb.Lease) {
	for range time.Tick(lease.Duration.AsDuration() / 3) {
		if _, err := replies.RenewLease(ctx, &pb.RenewLeaseRequest{LeaseId: lease.Id}); err != nil {
			log.Printf("renewing the lease: %v", err)
		}
	}
}

// release ends the lease's unfinished replies now, so that users need not wait for it to expire.
func release(replies pb.ReplyServiceClient, lease *pb.Lease) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := replies.ReleaseLease(ctx, &pb.ReleaseLeaseRequest{LeaseId: lease.Id}); err != nil {
		log.Printf("releasing the lease: %v", err)
	}
}
