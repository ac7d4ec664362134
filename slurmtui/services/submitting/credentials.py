"""Whether a file looks like a credential, by its path or by how it begins."""

import fnmatch
import re
from pathlib import Path

_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(
        ".pypirc",
        ".npmrc",
        ".git-credentials",
        ".s3cfg",
        ".boto",
        ".vault-token",
        "rclone.conf",
        "kubeconfig",
    ),
    *(
        "id_rsa*",
        "id_dsa*",
        "id_ecdsa*",
        "id_ed25519*",
        "*.pem",
        "*.key",
        "*.p12",
        "*.pfx",
        "*.ppk",
        "*.keytab",
    ),
    *("credentials", "kaggle.json", "client_secret*.json", ".hf_token", ".token", ".secrets"),
    *(f"{stem}.{kind}" for stem in ("credentials", "secrets") for kind in ("json", "toml", "yaml", "yml")),
)
_FILE = re.compile("|".join(map(fnmatch.translate, _FILES)), re.IGNORECASE)
_HARMLESS = (".example", ".sample", ".template", ".pub")
_FOLDER = re.compile(r"/(\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.secrets|\.config/(gcloud|gh))/")
_ENDS = ("/.docker/config.json", "huggingface/token", "huggingface/stored_tokens")
_PRIVATE_KEY = re.compile(rb'(\A\s*|"private_key": *")-----BEGIN [A-Z ]*PRIVATE KEY')
_LARGEST_KEY = 16 << 10


def is_named_like_a_credential(path: str) -> bool:
    path = f"/{path}"
    name = path.rpartition("/")[2]
    return bool(
        _FOLDER.search(path) or path.endswith(_ENDS) or (_FILE.match(name) and not name.endswith(_HARMLESS))
    )


def holds_a_private_key(file: Path) -> bool:
    return file.stat().st_size <= _LARGEST_KEY and bool(_PRIVATE_KEY.search(file.read_bytes()))
