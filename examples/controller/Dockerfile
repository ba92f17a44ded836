# The controller, poolctl, the CNI plugin, and the reference plugins that it chains.
# Build from the repository's root:
#   docker build -f examples/controller/Dockerfile -t portpool-controller .
FROM golang:1.26 AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    go build -trimpath -o /out/poolctl ./examples/poolctl && \
    go -C examples/controller build -trimpath -o /out/controller . && \
    go -C examples/cni build -trimpath -o /out/portpool . && \
    go -C examples/cni build -trimpath -o /out/ tool

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/controller"]
