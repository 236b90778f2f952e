# From the repository's root: docker build -f examples/deploy/Dockerfile -t oarlock .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path adapters/cli --root /out

# It has a shell for --pipe-command, and the certificates that S3 over HTTPS needs.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/oarlock /usr/local/bin/oarlock
USER 65532:65532
# In this form no shell stands between SIGTERM and the commit that it asks for.
ENTRYPOINT ["oarlock"]
