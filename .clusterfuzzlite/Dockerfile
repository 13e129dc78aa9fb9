# Copyright the bpfdiff contributors
#
# Licensed under the Apache License, Version 2.0 <http://www.apache.org/licenses/LICENSE-2.0> or the MIT license, at
# your option.
FROM gcr.io/oss-fuzz-base/base-builder-rust

# The base image's toolchain is older than the workspace's `rust-version`.
ENV RUSTUP_TOOLCHAIN=1.100.1
RUN rustup toolchain install $RUSTUP_TOOLCHAIN --profile minimal --component rust-src \
    && rustup default $RUSTUP_TOOLCHAIN

# ClusterFuzzLite uses the checkout as the build context. For OSS-Fuzz, set SOURCE to the repository's URL. A clone
# has `.git`, from which OSS-Fuzz reads the revision.
ARG SOURCE=.
COPY . $SRC/bpfdiff
RUN if [ "$SOURCE" != . ]; then rm -r $SRC/bpfdiff && git clone --depth 1 "$SOURCE" $SRC/bpfdiff; fi \
    && cp $SRC/bpfdiff/.clusterfuzzlite/build.sh $SRC/
WORKDIR $SRC/bpfdiff
