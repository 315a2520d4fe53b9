# One image for every role. On x86-64, PyPI's torch brings its own CUDA libraries and also runs on the CPU.
FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX_URL=
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/sctnode \
    && /opt/sctnode/bin/pip install "$(grep ^torch== constraints.txt)" ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"}
COPY pyproject.toml README.md ./
COPY models models
COPY service service
RUN /opt/sctnode/bin/pip install --constraint constraints.txt '.[onnx]'

FROM python:3.11-slim-bookworm
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home sctnode \
    && install --directory --owner sctnode --group sctnode --mode 0700 /var/lib/sctnode
COPY --from=build /opt/sctnode /opt/sctnode
ENV PATH=/opt/sctnode/bin:$PATH PYTHONUNBUFFERED=1 SCTNODE_CONFIG=/etc/sctnode/sctnode.toml
USER 10001:10001
WORKDIR /var/lib/sctnode
EXPOSE 2762 8080 11112
ENTRYPOINT ["sctnode"]
CMD ["serve"]
