ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# For a CUDA build: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# To install from a folder of wheels in place of any index
ARG PIP_NO_INDEX=0
ARG PIP_FIND_LINKS=
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/letterpress/bin:$PATH
WORKDIR /source
COPY constraints.txt .
RUN python3 -m venv /opt/letterpress \
    && pip install --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md ./
COPY src src
COPY model model
COPY service service
COPY weights weights
RUN pip install --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/letterpress /opt/letterpress
RUN useradd --uid 10001 --create-home letterpress && install -d -o letterpress /cache
ENV PATH=/opt/letterpress/bin:$PATH \
    LETTERPRESS_HOST=0.0.0.0 \
    LETTERPRESS_CACHE_DIR=/cache/kernel \
    HF_HOME=/cache/huggingface
USER 10001
WORKDIR /home/letterpress
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open(f\"http://127.0.0.1:{os.environ.get('LETTERPRESS_PORT') or 8000}/health\")"]
ENTRYPOINT ["letterpress"]
CMD ["serve"]
