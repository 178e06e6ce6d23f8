# `make test` and `make demo` install what they need. docs/development.md has the details.

CLUSTER := tests/lab/cluster
# For tests that an emulated node is too slow for. Where it is the only kind, they are skipped and named.
FAST_CLUSTER := NODE_KINDS="native kvm" $(CLUSTER)
NATIVE_CLUSTER := NODE_KINDS=native $(CLUSTER)
# No controller acts on what is stored in this one.
BARE_CLUSTER := NODES=0 CONTROLLERS=serviceaccount,root-ca-cert-publisher $(CLUSTER)
TEST_BINARY := cargo test --locked --offline --test cluster --
CLUSTER_TESTS := $(TEST_BINARY) --test-threads 8 --skip install:: --skip tenants::
BOTH_GATES := InPlacePodVerticalScaling=true,PodLevelResources=true
VERSION_TESTS := test-1.31 test-1.32 test-1.33 test-gate-off
MAIN_JOB_MODULES := envelopes:: resize:: versions::
SLOW_MODULES := adaptive:: gates:: persist:: prometheus:: usage::
COMMAND_MODULES := cli:: usage_events::
SHELL_SCRIPTS := .ci/run $(shell grep -rlE '^#(!/usr/bin/env bash| shellcheck shell)' certs examples image manifests release tests)
TARGET := $(or $(CARGO_TARGET_DIR),target)
PODFIT := $(TARGET)/debug/podfit
SKIPPED := $(abspath $(TARGET))/skipped-tests
IMAGE ?= localhost/podfit
DIST := target/dist

.PHONY: build image demo test test-all test-unit test-lab test-cluster test-pressure test-versions test-install simulate
.PHONY: simulate-hpa bench prerequisites downloads lint generate check-generated

build:
	cargo build --locked

image:
	image/build $(IMAGE) release target/podfit-image.tar

.PHONY: dist dist-bundle test-dist

# What this machine can build of a release, into target/dist. docs/releases.md has the settings.
dist:
	rm -rf $(DIST)
	DIST=$(DIST) release/binaries
	$(MAKE) dist-bundle

dist-bundle:
	tests/lab/prerequisites buildah:buildah readelf:binutils
	DIST=$(DIST) IMAGE=$(IMAGE) release/bundle

# It needs `make dist` first, whose release build is why test-all leaves it out.
test-dist:
	DIST=$(DIST) release/check

prerequisites:
	tests/lab/prerequisites

# Each suite fetches what it needs. This fetches it all, so that it can be done while something else compiles.
downloads: prerequisites browser
	for version in 1.31.4 1.32.3 1.33.4; do KUBE_VERSION=$$version $(CLUSTER) install || exit; done
	NODES=2 $(CLUSTER) install
	for program in prometheus victoria-metrics botocore helm; do tests/lab/$$program || exit; done

# CONTEXT counts only on the command line, so that a variable of that name in a shell cannot point this at a cluster.
ifeq ($(origin CONTEXT),command line)
demo: build
	tests/demo/run '$(CONTEXT)'
else
demo: prerequisites build
	$(CLUSTER) with tests/demo/run
endif

test test-all: export PODFIT_SKIPPED_TESTS := $(SKIPPED)
LIST_SKIPPED = @test ! -s $(SKIPPED) || { echo; echo "These tests were skipped:"; sort -u $(SKIPPED); }; rm -f $(SKIPPED)

# Cluster tests mostly wait, so once all is built they run side by side on clusters of their own, the longest first.
# The safety tests race a container's death, and so get a kubelet that is not short of CPU.
test: prerequisites
	rm -f $(SKIPPED)
	tests/lab/prometheus
	$(CLUSTER) install
	cargo test --locked --no-run
	cargo test --locked --test cluster --no-run
	$(MAKE) --jobs 3 --output-sync test-shard-slow test-shard-rest test-shard-commands test-shard-main-job test-unit
	$(MAKE) test-shard-safety
	$(LIST_SKIPPED)

# An emulated node takes both cores of a small machine, so the suites that have one run alone.
test-all: test installables browser
	$(MAKE) --jobs 4 --output-sync test-inside test-outside test-tenants test-hpa test-programs test-groups test-demo test-agent \
		test-platforms test-pages $(VERSION_TESTS) test-pressure test-kubelet-settings test-monitoring
	$(MAKE) test-nodes
	$(MAKE) test-lab
	$(LIST_SKIPPED)

test-unit:
	cargo test --locked

# The histories spend their time in these crates. A profile of its own keeps them from displacing the debug build.
SIMULATE_PROFILE := --profile simulate --config 'profile.simulate.inherits="dev"' \
	--config profile.simulate.debug-assertions=false \
	$(foreach crate,podfit serde_json serde_core tokio jiff,--config profile.simulate.package.$(crate).opt-level=2)
SEEDS ?= 0..10000

simulate:
	PODFIT_SIMULATION=$(SEEDS) cargo test --locked $(SIMULATE_PROFILE) --lib simulation -- --nocapture

simulate-hpa:
	PODFIT_SIMULATION=$(SEEDS) cargo test --locked $(SIMULATE_PROFILE) --lib hpa_histories -- --nocapture

# Narrow it with ROWS=reviews,create and WORKLOADS=1000. PROFILE=Adaptive gives every workload that profile.
bench:
	cargo build --locked --release --example scale
	ulimit -Sn 4096 && PODFIT=$$(image/binary release) && export PODFIT && $(BARE_CLUSTER) with $(TARGET)/release/examples/scale

test-lab:
	tests/lab/selftest

# The cluster has no way out to the network, so everything is built first. Narrow it with T=name.
test-cluster:
	tests/lab/prometheus
	cargo test --locked --test cluster --no-run
	$(CLUSTER) with $(CLUSTER_TESTS) $(T)

.PHONY: test-shard-main-job test-shard-safety test-shard-slow test-shard-commands test-shard-rest

test-shard-main-job:
	$(CLUSTER) with $(CLUSTER_TESTS) $(MAIN_JOB_MODULES)

test-shard-safety:
	$(FAST_CLUSTER) with $(CLUSTER_TESTS) safety::

test-shard-slow:
	$(FAST_CLUSTER) with $(CLUSTER_TESTS) $(SLOW_MODULES)

test-shard-commands:
	$(FAST_CLUSTER) with $(CLUSTER_TESTS) $(COMMAND_MODULES)

test-shard-rest:
	$(FAST_CLUSTER) with $(CLUSTER_TESTS) \
		$(addprefix --skip ,safety:: $(MAIN_JOB_MODULES) $(SLOW_MODULES) $(COMMAND_MODULES))

test-pressure:
	cargo test --locked --test cluster --no-run
	$(NATIVE_CLUSTER) with $(TEST_BINARY) --ignored safety::pressure::

.PHONY: test-kubelet-settings test-nodes test-demo test-programs test-tenants test-hpa test-groups test-adaptive bench-tenants
.PHONY: test-victoria-metrics test-pages bench-report browser

browser:
	tests/lab/prerequisites chromium:chromium chromedriver:chromium-driver

test-pages: browser
	tests/lab/prometheus
	cargo test --locked --test cluster --no-run
	SCHEDULER=1 $(BARE_CLUSTER) with $(TEST_BINARY) --ignored --test-threads 3 $(or $(T),cli::pages cli::nodes)

bench-report: browser
	tests/lab/prometheus
	cargo test --locked --test cluster --no-run
	PODFIT=$$(image/binary release) && export PODFIT && $(BARE_CLUSTER) with $(TEST_BINARY) --ignored --nocapture cli::bench::

test-tenants:
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --test-threads 4 tenants::$(T)

test-hpa:
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --ignored --nocapture hpa::

test-groups:
	tests/lab/prometheus
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --ignored --nocapture groups::$(T)

# It waits out Adaptive's 90 minutes, so test-all leaves it out.
test-adaptive:
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --ignored --nocapture adaptive::

bench-tenants:
	cargo test --locked --test cluster --no-run
	PODFIT=$$(image/binary release) && export PODFIT && $(FAST_CLUSTER) with $(TEST_BINARY) --ignored --nocapture tenants::bench::

# These need a JDK, Node.js, Helm, VictoriaMetrics and botocore, which `make test` does without.
test-programs:
	tests/programs/image
	tests/lab/prometheus
	tests/lab/victoria-metrics
	tests/lab/botocore
	tests/lab/helm
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --ignored --test-threads 6 programs::$(T) $(if $(T),,backfill::victoria_metrics)

# The usage tests against that store. test-programs has the one with the week of history.
test-victoria-metrics:
	tests/lab/victoria-metrics
	cargo test --locked --test cluster --no-run
	$(FAST_CLUSTER) with $(TEST_BINARY) --ignored victoria_metrics

test-kubelet-settings:
	cargo test --locked --test cluster --no-run
	KUBELET_FLAGS="--cpu-cfs-quota=false --cpu-manager-policy=static --reserved-cpus=0" \
		$(CLUSTER) with $(TEST_BINARY) --ignored kubelet_settings::

# These two need `make installables` first. The rescue installs podfit in the cluster, in place of the one beside it.
test-nodes:
	NODES=2 $(CLUSTER) with sh -c '$(TEST_BINARY) --ignored --test-threads 5 --skip cli:: nodes:: && \
		kubectl delete mutatingwebhookconfiguration/podfit namespace/podfit-system && \
		$(TEST_BINARY) --ignored install::inside::agent::cgroup_v2::'

test-demo: build
	$(FAST_CLUSTER) with tests/demo/selftest

# These mostly wait on the kubelet, so they run side by side.
test-versions:
	cargo test --locked --test cluster --no-run
	$(MAKE) --jobs 4 --output-sync $(VERSION_TESTS)

.PHONY: $(VERSION_TESTS)

test-1.31:
	KUBE_VERSION=1.31.4 FEATURE_GATES=InPlacePodVerticalScaling=true $(FAST_CLUSTER) with $(CLUSTER_TESTS) versions::

test-1.32:
	KUBE_VERSION=1.32.3 FEATURE_GATES=$(BOTH_GATES) $(FAST_CLUSTER) with $(CLUSTER_TESTS) versions::

test-1.33:
	KUBE_VERSION=1.33.4 $(FAST_CLUSTER) with $(CLUSTER_TESTS) versions::

test-gate-off:
	KUBE_VERSION=1.31.4 PODFIT_LAB_RESIZE=0 $(FAST_CLUSTER) with $(CLUSTER_TESTS) versions::
	KUBE_VERSION=1.32.3 PODFIT_LAB_RESIZE=0 $(FAST_CLUSTER) with $(CLUSTER_TESTS) versions::

.PHONY: installables test-inside test-platforms test-outside test-monitoring

test-install: installables
	$(MAKE) test-inside test-platforms test-agent test-outside test-monitoring

# The image has the dev profile here, which shares its dependencies with the tests.
installables:
	tests/package/image
	cargo test --locked --test cluster --no-run

test-inside:
	HELM=$$(tests/lab/helm) && export HELM && $(NATIVE_CLUSTER) with $(TEST_BINARY) --test-threads 1 --nocapture install::inside::$(T)

# IP_FAMILY=ipv4 is for a kernel without IPv6.
test-platforms:
	HELM=$$(tests/lab/helm) && export HELM && IP_FAMILY=$(or $(IP_FAMILY),ipv6) \
		$(NATIVE_CLUSTER) with $(TEST_BINARY) --ignored install::inside::platforms::$(T)

test-outside:
	tests/package/install
	$(FAST_CLUSTER) with $(TEST_BINARY) --test-threads 1 install::outside::$(T)

.PHONY: test-agent test-cgroup2 bench-rescue

# It needs `make installables` first.
test-agent:
	$(NATIVE_CLUSTER) with $(TEST_BINARY) --ignored install::inside::agent::the_agent

test-cgroup2:
	tests/cgroup2/run

# The tests' image is replaced by a release build.
bench-rescue:
	tests/package/image release
	cargo test --locked --test cluster --no-run
	$(NATIVE_CLUSTER) with $(TEST_BINARY) --ignored --nocapture --test-threads 1 install::inside::agent::bench::$(T)

test-monitoring:
	tests/monitoring/run

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test cluster -- -D warnings
	cargo check --locked
	shellcheck --external-sources $(SHELL_SCRIPTS)

generate: build
	manifests/generate $(PODFIT)

check-generated: build
	manifests/generate $(PODFIT) --check
