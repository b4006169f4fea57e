package example;

import com.google.protobuf.ByteString;
import golemd.v1.AcquireLeaseRequest;
import golemd.v1.AnswerToolCallRequest;
import golemd.v1.Append;
import golemd.v1.AssistantServiceGrpc;
import golemd.v1.ChatRequest;
import golemd.v1.DownloadBlobRequest;
import golemd.v1.Finish;
import golemd.v1.GetHistoryRequest;
import golemd.v1.ListSessionsRequest;
import golemd.v1.OpenReplyRequest;
import golemd.v1.PatchReplyRequest;
import golemd.v1.ReplyServiceGrpc;
import golemd.v1.ResetSessionRequest;
import golemd.v1.StreamEvent;
import golemd.v1.Tool;
import golemd.v1.UploadBlobRequest;
import golemd.v1.WatchRequest;
import io.grpc.Channel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.Iterator;
import java.util.List;
import java.util.Scanner;

/** Takes the commands of tests/benchmarks/width/interfaces.py. */
public final class Width {
  private final Channel channel;
  private final AssistantServiceGrpc.AssistantServiceBlockingStub assistant;
  private final List<Iterator<StreamEvent>> watchers = new ArrayList<>();
  private final StringBuilder out = new StringBuilder();

  private Width(String address) {
    channel = Chat.connect(address, null);
    assistant = AssistantServiceGrpc.newBlockingStub(channel);
  }

  /** Takes an address. */
  public static void main(String[] args) throws Exception {
    var width = new Width(args[0]);
    width.answer("history", "none", "");
    for (var lines = new Scanner(System.in); lines.hasNextLine(); ) {
      var words = lines.nextLine().split(" ", 3);
      width.answer(words[0], words[1], words[2]);
    }
  }

  private void answer(String command, String key, String argument) throws Exception {
    var chat = ChatRequest.newBuilder().setSessionKey(key).setMessage("hi");
    var tool = Tool.newBuilder().setName("t");
    switch (command) {
      case "chat" -> read(assistant.chat(chat.build()), key, 1);
      case "tools" -> read(assistant.chat(chat.addTools(tool).build()), key, 1);
      case "watch" -> watch(key, Integer.parseInt(argument));
      case "drain" -> watchers.forEach(events -> read(events, key, Integer.parseInt(argument)));
      case "history" -> history(key);
      case "reset" ->
          assistant.resetSession(ResetSessionRequest.newBuilder().setSessionKey(key).build());
      case "list" -> list();
      case "upload" -> upload(key, Files.readAllBytes(Path.of(argument)));
      case "download" -> download(key, argument);
      case "patch" -> patch(key, Integer.parseInt(argument));
      default -> throw new IllegalArgumentException(command);
    }
    System.out.print(out.append('\0'));
    System.out.flush();
    out.setLength(0);
  }

  private void read(Iterator<StreamEvent> events, String key, int completions) {
    var answer = AnswerToolCallRequest.newBuilder().setSessionKey(key).setResult("answered");
    for (int left = completions; left > 0; ) {
      var event = events.next();
      var call = event.getToolCall();
      out.append(event.getText().getContent()).append(event.getThinking().getContent());
      out.append(call.getArgumentsJson());
      if (call.getPending()) {
        assistant.answerToolCall(answer.setToolCallId(call.getId()).build());
      }
      left -= event.hasCompletion() ? 1 : 0;
    }
  }

  private void watch(String key, int count) {
    for (int number = 0; number < count; number++) {
      var request = WatchRequest.newBuilder().setSessionKey(key.replace("#", "" + number));
      watchers.add(assistant.watch(request.build()));
    }
    watchers.forEach(Iterator::next);
  }

  private void history(String key) {
    var request = GetHistoryRequest.newBuilder().setSessionKey(key).setPageSize(1000);
    do {
      var page = assistant.getHistory(request.build());
      page.getMessagesList().forEach(message -> out.append(message.getBody()));
      request.setPageToken(page.getNextPageToken());
    } while (!request.getPageToken().isEmpty());
  }

  private void list() {
    var request = ListSessionsRequest.newBuilder().setPageSize(1000);
    do {
      var page = assistant.listSessions(request.build());
      page.getSessionsList().forEach(session -> out.append(session.getSessionKey()).append('\n'));
      request.setPageToken(page.getNextPageToken());
    } while (!request.getPageToken().isEmpty());
  }

  private void upload(String key, byte[] data) throws Exception {
    var call = AssistantServiceGrpc.newBlockingV2Stub(channel).uploadBlob();
    for (int start = 0; start < data.length; start += 1 << 20) {
      var piece = ByteString.copyFrom(data, start, Math.min(1 << 20, data.length - start));
      call.write(UploadBlobRequest.newBuilder().setSessionKey(key).setData(piece).build());
    }
    call.halfClose();
    out.append(call.read().getBlob().getId());
  }

  private void download(String key, String id) throws Exception {
    var digest = MessageDigest.getInstance("SHA-256");
    assistant
        .downloadBlob(DownloadBlobRequest.newBuilder().setSessionKey(key).setBlobId(id).build())
        .forEachRemaining(piece -> digest.update(piece.getData().toByteArray()));
    out.append(HexFormat.of().formatHex(digest.digest()));
  }

  private void patch(String key, int count) {
    var replies = ReplyServiceGrpc.newBlockingStub(channel);
    var acquire = AcquireLeaseRequest.newBuilder().setWorkerId(key).build();
    String lease = replies.acquireLease(acquire).getLease().getId();
    replies.openReply(
        OpenReplyRequest.newBuilder().setLeaseId(lease).setSessionKey(key).setReplyId("r").build());
    var patch = PatchReplyRequest.newBuilder().setLeaseId(lease).setSessionKey(key).setReplyId("r");
    for (int number = 0, offset = 0; number < count; number++) {
      patch.setAppend(Append.newBuilder().setText("w" + number + "x ").setOffset(offset));
      offset = replies.patchReply(patch.build()).getBodyBytes();
    }
    replies.patchReply(patch.clearAppend().setFinish(Finish.getDefaultInstance()).build());
    history(key);
  }
}
