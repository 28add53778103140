# Any Debian-like base with Python 3.11 or later, and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/svm
WORKDIR /source
COPY requirements.txt ./
RUN /opt/svm/bin/pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md ./
COPY data data
COPY app app
RUN /opt/svm/bin/pip install --no-cache-dir --no-deps .
# The libraries' tests and headers, Arrow's network protocol and the installer are large, and never run.
RUN cd /opt/svm/lib/*/site-packages \
    && /opt/svm/bin/pip uninstall --yes --quiet setuptools pip \
    && find . -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
    && find . -type f \( -name '*.pyi' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.a' \) -delete \
    && rm -r onnx/backend pyarrow/src pyarrow/*flight*
# The solvers are compiled now. numba knows their source by its time, of which a layer keeps only whole seconds.
ENV NUMBA_CACHE_DIR=/opt/svm/compiled
RUN find /opt/svm/lib/*/site-packages/svm_service/svm -name '*.py' -exec touch -d 2000-01-01 {} + \
    && /opt/svm/bin/python -P -c "from svm_service.svm.warm_up import warm_up_steps; [step() for step in warm_up_steps()]"

FROM ${BASE}
RUN useradd --uid 10001 --create-home svm && install -d -o svm -g svm /data
COPY --from=build /opt/svm /opt/svm
ENV PATH=/opt/svm/bin:$PATH SVM_DATA_DIR=/data NUMBA_CACHE_DIR=/opt/svm/compiled
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=90s \
    CMD ["python", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["svm-service", "serve", "--host", "0.0.0.0", "--demo"]
