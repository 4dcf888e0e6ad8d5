FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/txpoold --features cluster --root /out

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 txpoold && install --directory --owner txpoold /data
COPY --from=build /out/bin/txpoold /usr/local/bin/
USER 10001
VOLUME /data
ENV TXPOOLD_DATADIR=/data TXPOOLD_HTTP_ADDR=0.0.0.0
EXPOSE 8545
HEALTHCHECK --interval=10s --start-period=30s CMD ["txpoold", "status"]
ENTRYPOINT ["txpoold"]
