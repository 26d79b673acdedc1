# From the repository's root:
#
#   docker build --file tools/deploy/Dockerfile --tag hunch .

FROM rust:1.94-bookworm AS build
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /source
COPY . .
RUN source tools/deploy/setup.sh \
    && ensure_full_toolchain \
    && cargo build --release --locked --bin hunch \
    && strip -o /hunch target/release/hunch

# The kernels are in the binary, and NVIDIA's container toolkit brings the driver, so no CUDA image is needed.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /hunch /usr/local/bin/hunch
RUN useradd --uid 10001 --user-group hunch \
    && install --directory --owner hunch --group hunch /var/cache/hunch /var/lib/hunch
USER 10001:10001
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HUNCH_HOST=0.0.0.0 \
    HUNCH_CACHE_DIR=/var/cache/hunch \
    HUNCH_KNOWLEDGE_DIR=/var/lib/hunch
VOLUME ["/var/cache/hunch", "/var/lib/hunch"]
EXPOSE 8015
ENTRYPOINT ["hunch"]
CMD ["serve"]
