# From the root of the repository: docker build -f deploy/Dockerfile -t semel .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /out/semel ./cmd/semel
RUN mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/semel /usr/local/bin/semel
COPY --from=build --chown=65532:65532 /out/data /var/lib/semel
# A number, which Kubernetes can check against runAsNonRoot.
USER 65532:65532
# The tools file is found here as semel.yaml.
WORKDIR /etc/semel
ENV SEMEL_LISTEN=:8470 SEMEL_DATA_DIR=/var/lib/semel SEMEL_LOG_FORMAT=json
EXPOSE 8470
ENTRYPOINT ["/usr/local/bin/semel"]
CMD ["serve"]
