apiVersion: v1
kind: Service
metadata:
  name: golemd
  labels:
    app.kubernetes.io/name: golemd
spec:
  selector:
    app.kubernetes.io/name: golemd
  ports:
    - name: grpc
      appProtocol: grpc
      port: 50051
      targetPort: grpc
