# docker build --build-arg VERSION=v0.1.0 --tag kubefan:0.1.0 .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH CGO_ENABLED=0 go build -trimpath \
    -ldflags "-s -w -X github.com/kubefan/kubefan/internal/kube/buildinfo.release=$VERSION" -o /kubefan ./cmd/kubefan

FROM scratch
# For an upstream or an audit webhook whose certificate is from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /kubefan /kubefan
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["/kubefan"]
