"""Find secrets in free text, by the name that they follow or by their own shape. Every scan takes linear time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

REDACTED = "[redacted]"

HINT = (
    r"secret|pass|pwd|psw|\bpw|[._-]pw|token|cred|auth|sig|jaas|key|sas|cookie|bearer|identified|user\.info|headers"
    r"|[._-]pat\b|@|eyj|akia|asia|sk-|gh[pousr]_|github_pat|xox|dapi|aiza|-u |--user "
    r"|mysql|mariadb|beeline|redis-cli|sqlplus|aes_?(?:en|de)crypt"
    r"|webhook|hooks\.slack|api\.telegram|[?&]code=|glpat-|hf_|k_live_| login "
)
"""Text that holds none of these, in lower case, holds nothing to find. DuckDB reads this pattern too."""
_HINT = re.compile(HINT)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = r"passw(?:or)?d|pass ?phrase|passcode|secret|\b(?:pwd|pswd?|pw)\b|(?<=\w )pass$|\b(?:db|store|key)pass\b"
_OTHER_SECRET = (
    r"token\b|credentials?\b|\bcreds?\b|authorization|signature|jaas config|user info|otlp (?:\w+ )?headers|cookie\b"
    r"|(?:access|account|api|app|private|license|encryption|shared|master|signing) ?key\b"
    r"|\b(?:sas|sig|auth|pass)$|(?<=\w )(?:pat|key)$"
)
_SECRET = re.compile(f"{_PASSWORD}|{_OTHER_SECRET}")
_SECRET_LAST = re.compile(f"(?:{_SECRET.pattern})$")
_ABOUT_A_SECRET = re.compile(
    r"\b(?:file|path|dir|class|provider|type|enabled|count|length|size|bytes|ms|interval|timeout|ratio|exception|error"
    r"|(?:partition(?:ing)?|sort|primary|foreign|join|group(?:ing)?|row|hash|record|message|shard|cache|routing|bucket"
    r"|map|unique|hot|object|run|start|end|min|max|public|by|per) key)$"
)

_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?:
        (?P<element> </name>\s*+<value> | \\?",\s?\\?"value\\?":\s? | >(?=[^<>\s]++</)
                   | ,\ value= | \r?\n\ ++value:\ ++ )
      | (?:\\*+["'`]\]?)?+ (?: (?P<arrow>\ ?[-=]>\ ?) | (?P<equals>\ *+:?=(?:\ ++(?![\w.-]++=))?)
                             | (?P<colon>\ ?:[\ \t]*+) | (?P<comma>,\ *+) | (?P<space>[\ \t]++) ))""",
    re.X,
)
# A quote that is never closed was cut short, so its value runs to the end of the line.
_QUOTED = r"""\\{1,7}"(?:(?!\\{1,7}").)*+(?:\\{1,7}")?|"(?:\\.|""|[^"\n])*+"?|'(?:\\.|''|[^'\n])*+'?"""
_ENCLOSED = rf"(?:[buN](?=['\"]))?(?:{_QUOTED})|\{{(?:\}}\}}|[^}}\n])*+\}}?"
_SCHEME = r"(?:(?i:Bearer|Basic|Digest|Negotiate|Token|ApiKey) )?"
_VALUE = re.compile(rf"{_ENCLOSED}|(?P<bare>{_SCHEME}\S+)")
_PARAMETER = re.compile(rf"{_ENCLOSED}|(?P<bare>(?:[^\s&;]|[&;](?![\w. -]{{1,40}}=))++)")
_ELEMENT = re.compile(rf"{_ENCLOSED}|(?P<bare>[^<\n]+)")
# In YAML, a value can be on the lines below its name, where they are indented further and are no mapping or list.
_BELOW = re.compile(
    r"^(?P<indent> *+)(?P<name>[\w.-]++): *+(?:[|>][+-]?\r?\n|\r?\n(?! *+(?:[\w.-]++:\s|- |#)))"
    r"(?=(?P=indent) ++(?P<value>[^\r\n]++(?:\r?\n(?P=indent) [^\r\n]*+)*+))",
    re.M,
)
_NO_SECRET = re.compile(
    r"""["']?(?:\[redacted|\*{3,}+(?!\w)|\[hidden"""
    r"|(?:true|false|null|none|simple|kerberos|proxy|string|binary|(?:big)?int)(?![^\s,)>\]}\"']|,\w{1,200}+(?!:)))",
    re.I,
)
_PROSE = re.compile(r"[A-Za-z][a-z]{0,13} [a-z(]|[\w.$]+(?:Exception|Error)\b|(?:expired|invalid|missing)\b")
_OF_A_PARSER = re.compile(r"(?:unexpected|unrecogni[sz]ed|illegal|expected|current) $", re.I)
_AS_A_SECRET = r" AS `?\w{0,40}?(?:password|passwd|secret|token|api_?key)"
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(?:(?<!http)(?<!https)|(?!://[^\s/:@]{0,256}:\d{1,5}/))"  # That would be a port and a path.
        r"://[^\s/:@]{0,256}:([^\s@/]\S{0,255}?)(?=@[\w\[][^\s@/]{0,256}(?:[/\s]|$))",
        r"[?&]key=([\w-]{8,})",
        r"[?&]code=([\w=-]{30,})",
        r"(?:hooks\.slack\.com/\w++|/api/webhooks|\.webhook\.office\.com)/([\w/@-]+)",
        r"api\.telegram\.org/bot([\w:-]+)",
        r"""(?:\bauth ?= ?|Auth)\([^,()\n]{1,128}, ?('[^'\n]*+'|"[^"\n]*+")\)""",
        rf"(?i)('[^'\n]{{1,256}}+'){_AS_A_SECRET}\b",
        rf"(?i)[\[ ](?!\w++#\d++L? )([^\s,()\[\]]{{6,256}}+){_AS_A_SECRET}#\d",  # A plan numbers its columns.
        r"(?i)passw(?:or)?d(?:#\d+ = (?![\w.]{1,200}[#(])| is:? (?=[a-z]{0,40}[\d#!]))([^\s)]{6,})",
        r"https?://([\w-]{20,256})@",
        r"jdbc:oracle:\w{1,9}:[^\s/@]{1,128}/([^\s@]{1,256})@",
        r"(?:\s-u|--user) (?!jdbc:)[^\s:]{1,128}:(\S+)",
        rf"\b(?:mysql[a-z]{{0,8}}|mariadb(?:-\w++)?) (?:\S{{1,200}}+ ){{0,20}}?-p({_QUOTED}|\S+)",
        rf"\b(?:sshpass|(?:beeline|(?:docker|podman) login)(?: \S{{1,500}}+){{0,20}}?) -p ?({_QUOTED}|\S+)",
        rf"\bredis-cli (?:\S{{1,200}}+ ){{0,20}}?-a ({_QUOTED}|\S+)",
        r"\bsqlplus (?:-\w++ ){0,5}\w++/([^\s@]+)",
        r"(?i)(?:secret|token|(?:api|access)_?key)#\d++ = (?![\w.]{1,200}[#(])(?=[^\s)]{0,40}\d)([^\s)]{8,})",
        r"(?i)aes_?(?:en|de)crypt[(,].{1,200}?, ?"  # The key, as SQL and as plans spell it.
        r"('[^'\n]{16,32}'|0x[0-9a-f]{32,64}|[^\s,()#']{16,32}(?=, (?:GCM|ECB|CBC)))",
        r"\b[Bb]earer (?![a-z]{1,14}\b(?![\w.-]\w))([\w.~+/=#!-]+)",
        rf"(?i)\bidentified (?:with \w+ )?by (?:password |values )?({_QUOTED}|(?-i:(?<=BY ))[^\s;]+)",
        r"(?i)(?:password|secret|token)%3D((?:(?!%26)[^\s&])+)",
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(.+?)(?=-----END|\Z)",
        r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*|A[KS]IA[A-Z0-9]{16}\b|dapi[0-9a-f]{32}|hf_[A-Za-z]{34}\b"
        r"|(?:sk-|[sr]k_live_|glpat-|gh[pousr]_|github_pat_|xox[abprs]-|AIza)(?=[\w-]{0,40}[A-Z])[\w-]{20,})",
    )
]


def redact(text: str) -> str:
    """The text without the passwords, tokens and keys that can be recognised in it."""
    return blank(text, secrets_in(text))


@lru_cache(maxsize=128)  # Failed tasks repeat one long trace.
def secrets_in(text: str) -> Sequence[tuple[int, int]]:
    """Where each secret starts and ends."""
    if not _HINT.search(text.lower()):
        return []
    shaped = [found.span(1) for shape in _SHAPES for found in shape.finditer(text)]
    below = [found.span("value") for found in _BELOW.finditer(text) if _ends_as_a_secret(found["name"])]
    return [span for span in (*_named_values(text), *shaped, *below) if not text.startswith(REDACTED, span[0])]


def blank(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def words(name: str) -> str:
    """`fs.s3a.accessKey` as `fs s a access key`."""
    return " ".join(_WORD.findall(name.removeprefix("-D")[-200:])).lower()


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    spelled = words(name)
    return bool(_SECRET.search(spelled)) and not _ABOUT_A_SECRET.search(spelled)


def _ends_as_a_secret(name: str) -> bool:
    return names_a_secret(name) and bool(_SECRET_LAST.search(words(name)))


def _named_values(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while named := _NAMED.search(text, position):
        position = named.end()
        before = text[max(named.start() - 20, 0) : named.start()]
        if not names_a_secret(named["name"]) or not _is_given(named, before, text[position : position + 300]):
            continue
        in_url = named["equals"] and before.endswith(("?", "&", ";"))
        in_xml = (named["element"] or "").endswith(">")
        if value := (_ELEMENT if in_xml else _PARAMETER if in_url else _VALUE).match(text, position):
            # The punctuation around an unquoted value is the sentence's.
            if length := len(value[0].rstrip(",;)]}\"'\\") if value["bare"] else value[0]):
                yield position, position + length
            position = value.end()


def _is_given(named: re.Match[str], before: str, after: str) -> bool:
    """Whether what comes after a secret's name is its value, rather than a plan, a schema or a sentence."""
    name = words(named["name"])
    if _NO_SECRET.match(after) or (name == "token" and _OF_A_PARSER.search(before)):
        return False
    if name == "pass" and re.match(r"\d{1,2}\b", after):
        return False
    if named["equals"] or named["element"]:
        # In a plan, `user#1.token = token#3` compares a column's field with a column.
        return not (before.endswith("#") and re.match(r"\d+L?\.", named["name"]) and re.match(r"\w+#\d", after))
    if named["name"].startswith("-") and not named["colon"]:
        return not after.lstrip("\"'").startswith("--")
    if not _SECRET_LAST.search(name) and "." not in named["name"]:
        return False
    quoted, opened = after.startswith(("'", '"', '\\"')), before.rstrip("\\\"'")
    password = bool(re.search(f"(?:{_PASSWORD}|authorization|api ?key)$", name))
    if named["colon"]:
        port_or_line = named["colon"] == ":" and opened == before and re.match(r"\d{1,5}\b", after)
        return not port_or_line and not before.endswith("/") and (password or not _PROSE.match(after))
    if named["arrow"]:  # Flink joins the names of chained operators with arrows too.
        return quoted or password or "." in named["name"] or opened.endswith(("(", ", ", "{"))
    if named["comma"]:
        pair = re.match(rf"(?:{_QUOTED})\s?[)\]]|['\"][^'\"]*\d" if quoted else r"\S*\)", after)
        tight = named["comma"] == "," or (password and not re.match(r"[A-Za-z_]+[,)]", after)) or "." in named["name"]
        return bool(pair and opened.endswith(("(", "[")) and (quoted or tight))
    return quoted or (password and bool(re.match(r"(?=\S*\d)(?=\S*[A-Za-z])[^\s(\[/]{6}", after)))
