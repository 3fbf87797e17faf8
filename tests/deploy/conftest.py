import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

from benchmarks.launch import until
from tests.deploy.manifests import one, render, run, settings
from tests.support.programs import program
from tests.support.server import serve


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(folder, name, flags):
    """Gives a function that checks that the program is still up."""
    log = folder / f"{name}.log"
    with log.open("w") as output:
        command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)

    def check():
        assert process.poll() is None, log.read_text()[-4000:]

    try:
        yield check
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client of a real kube-apiserver and etcd on loopback. There are no nodes, so no pod runs."""
    folder = tmp_path_factory.mktemp("cluster")
    store_port, peer_port, port = free_ports(3)
    store, peer = (f"http://127.0.0.1:{each}" for each in (store_port, peer_port))
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", "key.pem", cwd=folder)
    identity = ("-subj", "/CN=cluster", "-addext", "subjectAltName=IP:127.0.0.1")
    run("openssl", "req", "-x509", "-key", "key.pem", *identity, "-out", "certificate.pem", cwd=folder)
    token = run("openssl", "rand", "-hex", "16").strip()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    etcd = {
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    apiserver = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # The others refuse to advertise loopback.
        "secure-port": port,
        "tls-cert-file": "certificate.pem",
        "tls-private-key-file": "key.pem",
        "token-auth-file": "tokens.csv",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": "key.pem",
        "service-account-signing-key-file": "key.pem",
        "service-cluster-ip-range": "10.96.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # No controller is there to make the default account.
    }
    with (
        running(folder, "etcd", etcd) as check_etcd,
        running(folder, "kube-apiserver", apiserver) as check_apiserver,
        httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=folder / "certificate.pem"),
            trust_env=False,
            timeout=120,
        ) as client,
    ):

        def ready():
            check_etcd()
            check_apiserver()
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        until(ready)
        yield client


@pytest.fixture(scope="session")
def gpuless(tmp_path_factory):
    """A server with the GPU Deployment's models and settings, where there is no GPU."""
    folder, objects = tmp_path_factory.mktemp("gpuless"), render("base")
    config = folder / "deployed.yaml"
    config.write_text(one(objects, "ConfigMap", "headway-models")["data"]["models.yaml"])
    own = {"HEADWAY_CONFIG": str(config), "HEADWAY_API_KEY": "key", "CUDA_VISIBLE_DEVICES": ""}
    with serve(folder, **settings(objects) | own) as server:
        yield server
