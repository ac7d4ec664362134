"""What one login has shown so far, and from that, why it was refused."""

from collections.abc import Sequence

from slurmtui.errors import KeyRefused, LoginNeeded, LoginRefused
from slurmtui.remote.ssh.failure import LoginFailure, PrompterFailure
from slurmtui.remote.ssh.hop import Hop

_LAST_LINES = 6
_KEY_MAY_BE_WRONG = "the SSH key may be wrong"
_KEY_REFUSED = f"{{}} refused the login: {_KEY_MAY_BE_WRONG}"


class Evidence:
    def __init__(self, hop: Hop, expired: Sequence[str] = (), problems: Sequence[str] = ()) -> None:
        self.keys_tried: list[str] = []
        self.key_accepted = False
        self.method = ""
        self.server_methods: Sequence[str] = ()
        self.expired = expired
        self.problems = problems
        self.kerberos_hint = 'For Kerberos, get a ticket with `kinit`, and set transport = "openssh".'
        self.banner = ""
        self.notices: list[str] = []
        """What the server said that no question has shown yet."""
        self._hop = hop

    def take_notices(self) -> str:
        shown, self.notices = "\n".join(self.notices), []
        return shown

    def wrong_answer(self) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} refused the password or code",
            self.after(f"{self._hop.place} did not accept the answer for user {self._hop.user}."),
            "Connect again to retry. Several wrong answers in a row may lock the account.",
        )

    def incomplete(self, cause: str) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} did not complete the login",
            self.after(f"After your answer to {self._hop.account}: {cause.rstrip('.') or 'no reply'}."),
            "Connect again.",
        )

    def not_approved(self, cause: str) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} did not complete the login",
            self.after(f"While {self._hop.account} waited for you: {cause.rstrip('.') or 'no reply'}."),
            "Connect again, and do what the server says before it stops waiting.",
        )

    def refusal(self, *, out_of_tries: bool) -> LoginFailure:
        hop = self._hop
        detail = self.after(
            f"{hop.place} did not let user {hop.user} in.\n"
            f"It takes: {', '.join(self.server_methods) or 'nothing'}."
        )
        check = f"`ssh -v {hop.alias}` shows what ssh does."
        kind = LoginRefused
        if self.key_accepted:
            title = "{} took the key, but wants a further step"
            hint = f"Check that your second factor is set up, and that the ssh config allows it. {check}"
        elif "publickey" not in self.server_methods or "publickey" not in hop.methods:
            title = "{} offers no usable way to log in"
            hint = f"Keys, passwords and codes work if the ssh config allows them. {check}"
        elif self.expired:
            kind = KeyRefused
            title, hint = "The SSH certificate for {} has expired", "Renew it, then connect again."
        else:
            kind, title = KeyRefused, _KEY_REFUSED
            hint = (
                "The server allows no more tries. Name the right key with IdentityFile and IdentitiesOnly."
                if out_of_tries
                else f"Check the user name, and that your public key is registered there. {check}"
            )
            if not self.keys_tried:
                detail += "\nKeys tried: none, as none was found in the agent or on disk."
        return LoginFailure(kind, title, detail, self._with_kerberos(hint))

    def unanswered(self, failure: PrompterFailure) -> LoginFailure | PrompterFailure:
        """Many servers ask for a password once they have refused every key, which is then the cause."""
        error = failure.error
        fell_back = self.keys_tried and not self.key_accepted and self.method != "publickey"
        if not isinstance(error, LoginNeeded):
            return failure
        error.hint = self._with_kerberos(error.hint)
        if not fell_back:
            return failure
        hint = f"Check the user name, and that your public key is registered there. {error.hint}"
        return LoginFailure(KeyRefused, _KEY_REFUSED, self.after(f"{error.title}\n{error.detail}"), hint)

    def _with_kerberos(self, hint: str) -> str:
        is_offered = any(method.startswith("gssapi") for method in self.server_methods)
        return f"{hint}\n{self.kerberos_hint}".strip() if is_offered else hint

    def after(self, first_line: str) -> str:
        lines = [first_line]
        if self.keys_tried and not self.key_accepted:
            lines.append(f"Keys tried: {', '.join(self.keys_tried)}")
            # Said here only where the title speaks of something else.
            if self.method != "publickey" or self.expired:
                lines.append(f"None was accepted, so {_KEY_MAY_BE_WRONG}.")
        if not self.key_accepted:
            lines += [*self.expired, *self.problems]
        if said := "\n".join([self.banner, *self.notices]).strip():
            # A long legal notice would push the cure off the screen.
            lines += ["The server said:", *said.split("\n")[-_LAST_LINES:]]
        return "\n".join(lines)
