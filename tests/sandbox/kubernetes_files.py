"""What a Kubernetes cluster is made from: certificates, one image, and the daemons' settings."""

import base64
import hashlib
import io
import ipaddress
import json
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.sandbox.commands import output
from tests.sandbox.site import write_file
from tests.sandbox.users import User

NODE, ADDRESS, API_PORT = "node1", "10.99.0.1", 6443
IMAGE = "localhost/busybox:sandbox"
CONTEXT = "sandbox"
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate, _ = self.issue("CN=authority")

    def issue(self, subject: str, *, expired: bool = False) -> tuple[Path, Path]:
        """A certificate that serves for a client and for a server, and its key."""
        is_own = subject == "CN=authority"
        key = self._key if is_own else ec.generate_private_key(ec.SECP256R1())
        now = datetime.now(UTC)
        places = [x509.IPAddress(ipaddress.ip_address(each)) for each in ("127.0.0.1", ADDRESS)]
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(subject))
            .issuer_name(x509.Name.from_rfc4514_string("CN=authority"))
            .public_key(key.public_key())
            .serial_number(serial := x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=-1 if expired else 30))
            .add_extension(x509.BasicConstraints(ca=is_own, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(places), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        secret = key.private_bytes(
            _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return (
            write_file(self._folder / f"{serial:x}.crt", certificate.public_bytes(_PEM).decode()),
            write_file(self._folder / f"{serial:x}.key", secret.decode(), 0o600),
        )

    def kubeconfig(self, subject: str, port: int, *, expired: bool = False) -> str:
        """It names no other file, so it can be given to any user."""
        certificate, key = self.issue(subject, expired=expired)
        user = {"client-certificate-data": _inline(certificate), "client-key-data": _inline(key)}
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority-data": _inline(self.certificate),
        }
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": CONTEXT,
                "clusters": [{"name": CONTEXT, "cluster": cluster}],
                "users": [{"name": CONTEXT, "user": user}],
                "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            }
        )


def _inline(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _archive(files: dict[str, bytes], links: dict[str, str], folders: dict[str, int]) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name in (*folders, *files, *links):
            member = tarfile.TarInfo(name)
            member.mode, member.size = folders.get(name, 0o755), len(files.get(name, b""))
            member.linkname = links.get(name, "")
            member.type = (
                tarfile.DIRTYPE if name in folders else tarfile.SYMTYPE if name in links else tarfile.REGTYPE
            )
            archive.addfile(member, io.BytesIO(files.get(name, b"")))
    return buffer.getvalue()


def image_of_busybox(user: User) -> bytes:
    """Its default command lets it serve as the pause image too."""
    programs = set(output("busybox", "--list").split()) - {"busybox"}
    layer = _archive(
        {"bin/busybox": Path("/bin/busybox").read_bytes()},
        {f"bin/{name}": "busybox" for name in programs},
        {"bin": 0o755, "etc": 0o755, "tmp": 0o1777},
    )
    config = {
        "os": "linux",
        "architecture": output("dpkg", "--print-architecture").strip(),
        "config": {
            "Env": ["PATH=/bin"],
            "Cmd": ["sleep", "9999999"],
            "User": f"{user.uid}:{user.gid}",
            "WorkingDir": "/tmp",
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config", "RepoTags": [IMAGE], "Layers": ["layer"]}]
    parts = {"manifest.json": json.dumps(index).encode(), "config": json.dumps(config).encode()}
    return _archive(parts | {"layer": layer}, {}, {})


def steps_to_start(folder: Path, programs: Path, authority: Authority, user: User) -> list[dict]:
    """Each is a daemon, or a command that is tried until it succeeds."""

    def file(name: str, content: object) -> Path:
        (folder / name).parent.mkdir(exist_ok=True)
        return write_file(folder / name, content if isinstance(content, str) else json.dumps(content), 0o600)

    def step(program: str, *args: object, daemon: bool = True, **options: object) -> dict:
        path = programs / "bin" / program
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return {"argv": [str(path) if path.exists() else program, *flags, *map(str, args)], "daemon": daemon}

    ca, (certificate, key) = authority.certificate, authority.issue("CN=server,O=system:masters")
    admin = file("admin", authority.kubeconfig("CN=admin,O=system:masters", API_PORT))
    node = file("node", authority.kubeconfig(f"CN=system:node:{NODE},O=system:nodes", API_PORT))
    (image := folder / "image").write_bytes(image_of_busybox(user))
    bridge = {"type": "bridge", "isGateway": True, "ipam": {"type": "host-local", "subnet": "10.99.1.0/24"}}
    networks = file("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).parent
    runtime = {
        "sandbox_image": IMAGE,
        "disable_apparmor": True,
        # Lowering a score takes a capability that containers often lack.
        "restrict_oom_score_adj": True,
        "cni": {"bin_dir": str(programs / "lib/cni"), "conf_dir": str(networks)},
    }
    containerd = {
        "version": 2,
        # It would make a folder in /opt.
        "disabled_plugins": ["io.containerd.internal.v1.opt"],
        "plugins": {"io.containerd.grpc.v1.cri": runtime},
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "tlsCertFile": str(certificate),
        "tlsPrivateKeyFile": str(key),
        "authentication": {"x509": {"clientCAFile": str(ca)}},
        "volumePluginDir": str(folder / "plugins"),
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": ["10.99.2.10"],
        # However full the disk is, the one image must stay.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "10Mi"},
    }
    controller = {"kubeconfig": admin, "leader_elect": "false", "secure_port": 0}
    return [
        step("etcd", data_dir="/run/etcd"),
        step("containerd", config=file("containerd.toml", tomli_w.dumps(containerd))),
        step(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            advertise_address=ADDRESS,
            service_cluster_ip_range="10.99.2.0/24",
            authorization_mode="Node,RBAC",
            client_ca_file=ca,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            kubelet_client_certificate=certificate,
            kubelet_client_key=key,
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer=CONTEXT,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            # A new namespace can then run pods at once.
            disable_admission_plugins="ServiceAccount",
            # The cache needs progress reports that etcd 3.4 does not give.
            watch_cache="false",
        ),
        step("ctr", "images", "import", image, namespace="k8s.io", daemon=False),
        step("kubectl", "get", "--raw=/readyz", kubeconfig=admin, cache_dir="/run/cache", daemon=False),
        step("kube-controller-manager", flex_volume_plugin_dir=folder / "plugins", **controller),
        step("kube-scheduler", **controller),
        step("kubelet", kubeconfig=node, config=file("kubelet.json", kubelet), node_ip=ADDRESS),
    ]
