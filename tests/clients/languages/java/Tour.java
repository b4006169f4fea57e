package example;

import golemd.v1.AcquireLeaseRequest;
import golemd.v1.Append;
import golemd.v1.AssistantServiceGrpc;
import golemd.v1.CancelRequest;
import golemd.v1.ChatRequest;
import golemd.v1.CompletionStatus;
import golemd.v1.Finish;
import golemd.v1.GetAssistantRequest;
import golemd.v1.GetHistoryRequest;
import golemd.v1.GetMessageRequest;
import golemd.v1.OpenReplyRequest;
import golemd.v1.PatchReplyRequest;
import golemd.v1.ReplyServiceGrpc;
import golemd.v1.ResetSessionRequest;
import io.grpc.Channel;
import io.grpc.StatusRuntimeException;
import io.grpc.health.v1.HealthCheckRequest;
import io.grpc.health.v1.HealthCheckResponse.ServingStatus;
import io.grpc.health.v1.HealthGrpc;

/** Every language's tour prints the same. */
public final class Tour {
  private static final String SESSION = "tour";

  private Tour() {}

  /** Takes an address, a client's key and a worker's key. */
  public static void main(String[] args) {
    asStranger(Chat.connect(args[0], null));
    asClient(Chat.connect(args[0], args[1]));
    asWorker(Chat.connect(args[0], args[2]));
  }

  private static void asStranger(Channel channel) {
    var health = HealthGrpc.newBlockingStub(channel).check(HealthCheckRequest.getDefaultInstance());
    System.out.println("serving " + (health.getStatus() == ServingStatus.SERVING));
    try {
      AssistantServiceGrpc.newBlockingStub(channel)
          .getAssistant(GetAssistantRequest.getDefaultInstance());
    } catch (StatusRuntimeException error) {
      System.out.println("without a key " + error.getStatus().getCode());
    }
  }

  private static void asClient(Channel channel) {
    var assistant = AssistantServiceGrpc.newBlockingStub(channel);
    var chat = ChatRequest.newBuilder().setSessionKey(SESSION);
    var text = new StringBuilder();
    assistant
        .chat(chat.setMessage("one").build())
        .forEachRemaining(event -> text.append(event.getText().getContent()));
    System.out.println("chat " + text);

    for (var events = assistant.chat(chat.setMessage("two").build()); events.hasNext(); ) {
      var event = events.next();
      if (event.hasText()) {
        var cancel = CancelRequest.newBuilder().setSessionKey(SESSION).setTurnId(event.getTurnId());
        System.out.println("cancelled " + assistant.cancel(cancel.build()).getCancelled());
      } else if (event.hasCompletion()) {
        var end = event.getCompletion();
        boolean aborted = end.getStatus() == CompletionStatus.COMPLETION_STATUS_ABORTED;
        System.out.println("aborted " + aborted + " " + end.getText());
      }
    }

    var page = GetHistoryRequest.newBuilder().setSessionKey(SESSION).build();
    System.out.println("messages " + assistant.getHistory(page).getMessagesCount());
    assistant.resetSession(ResetSessionRequest.newBuilder().setSessionKey(SESSION).build());
    System.out.println("messages after the reset " + assistant.getHistory(page).getMessagesCount());
  }

  private static void asWorker(Channel channel) {
    var replies = ReplyServiceGrpc.newBlockingStub(channel);
    var acquire = AcquireLeaseRequest.newBuilder().setWorkerId("tour").build();
    String lease = replies.acquireLease(acquire).getLease().getId();
    var open = OpenReplyRequest.newBuilder().setLeaseId(lease).setSessionKey(SESSION).build();
    String reply = replies.openReply(open).getReply().getId();

    var patch = PatchReplyRequest.newBuilder().setLeaseId(lease).setSessionKey(SESSION);
    patch.setReplyId(reply).setAppend(Append.newBuilder().setText("héllo"));
    int offset = replies.patchReply(patch.build()).getBodyBytes();
    patch.setAppend(Append.newBuilder().setText(" world").setOffset(offset));
    replies.patchReply(patch.setFinish(Finish.getDefaultInstance()).build());

    var get = GetMessageRequest.newBuilder().setSessionKey(SESSION).setMessageId(reply).build();
    System.out.println("patched " + replies.getMessage(get).getMessage().getBody());
  }
}
