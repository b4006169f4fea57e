package example;

import golemd.v1.AssistantServiceGrpc;
import golemd.v1.ChatRequest;
import golemd.v1.CompletionStatus;
import golemd.v1.StreamEvent;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.health.v1.HealthCheckRequest;
import io.grpc.health.v1.HealthCheckResponse.ServingStatus;
import io.grpc.health.v1.HealthGrpc;
import io.grpc.stub.MetadataUtils;
import java.util.Iterator;
import java.util.UUID;

/** Checks the server's health, sends one message and prints the reply as it comes. */
public final class Chat {
  private Chat() {}

  /** Takes the server's address and the message. GOLEMD_TOKEN may hold a token. */
  public static void main(String[] args) {
    if (args.length != 2) {
      System.err.println("usage: example.Chat ADDRESS MESSAGE");
      System.exit(2);
    }
    ManagedChannel channel = connect(args[0], System.getenv("GOLEMD_TOKEN"));
    try {
      ServingStatus health =
          HealthGrpc.newBlockingStub(channel)
              .check(HealthCheckRequest.getDefaultInstance())
              .getStatus();
      if (health != ServingStatus.SERVING) {
        throw new IllegalStateException("the server is " + health);
      }
      CompletionStatus status = chat(channel, args[1]);
      if (status != CompletionStatus.COMPLETION_STATUS_COMPLETED) {
        throw new IllegalStateException("the turn ended as " + status);
      }
    } finally {
      channel.shutdownNow();
    }
  }

  static ManagedChannel connect(String address, String apiKey) {
    Metadata headers = new Metadata();
    if (apiKey != null) {
      headers.put(
          Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + apiKey);
    }
    return Grpc.newChannelBuilder(address, InsecureChannelCredentials.create())
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        .build();
  }

  private static CompletionStatus chat(ManagedChannel channel, String message) {
    // The request id makes it safe to send this request again if the connection drops.
    ChatRequest request =
        ChatRequest.newBuilder()
            .setSessionKey("java-example")
            .setRequestId(UUID.randomUUID().toString())
            .setMessage(message)
            .build();
    Iterator<StreamEvent> events = AssistantServiceGrpc.newBlockingStub(channel).chat(request);
    CompletionStatus status = CompletionStatus.COMPLETION_STATUS_UNSPECIFIED;
    while (events.hasNext()) {
      StreamEvent event = events.next();
      switch (event.getEventCase()) {
        case TEXT -> System.out.print(event.getText().getContent());
        case ERROR -> System.err.println(event.getError().getMessage());
        case COMPLETION -> status = event.getCompletion().getStatus();
        default -> {
          // Newer servers may send kinds that this program does not know.
        }
      }
    }
    System.out.println();
    return status;
  }
}
