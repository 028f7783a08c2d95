# shellcheck shell=bash
# Runs the code blocks of the docs, so that the pages cannot rot.

# Every code block of the README and the docs, as JSON: its page, its name if `<!-- tested: NAME -->`
# stands before it, its language and its text.
doc_blocks() {
  /usr/bin/python3 - README.md docs/*.md <<'END'
import json, pathlib, re, sys
for file in map(pathlib.Path, sys.argv[1:]):
    blocks = r"(?:<!-- tested: (?P<name>\S+) -->\n)?^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```"
    for block in re.finditer(blocks, file.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        print(json.dumps({"page": file.stem, **block.groupdict()}))
END
}

# A block without a name is found by the first words of one of its lines.
doc_block() { # PAGE NAME
  doc_blocks | jq -sr --arg page "$1" --arg name "$2" '
    map(select(.page == $page and (.name == $name or (.text | split("\n") | any(startswith($name + " ")))))) |
    if length == 1 then .[0].text else error("\($page).md has \(length) blocks named \($name)") end'
}

# Runs a block as a script that stops at the first failure.
from_docs() { # PAGE NAME
  local block
  block=$(doc_block "$1" "$2")
  bash -euo pipefail -c "$block"
}

# Pastes a block into an interactive shell, which stops at nothing unless the block sees to it. Returns the
# block's exit code. EDIT is a sed script for what a reader would replace.
paste_from_docs() { # PAGE NAME
  local block code=$LAB_STATE/pasted.code
  block=$(doc_block "$1" "$2" | sed -E "${EDIT:-}")
  rm -f "$code"
  # In a session of its own, the shell leaves the developer's terminal alone. It does not echo the block,
  # which would otherwise match any pattern that a check looks for in its messages.
  lines "$block" "echo \$? >'$code'" |
    HISTFILE='' PS1='' PS2='' setsid --wait bash --norc --noediting -i || die "the block closed the shell"
  [[ -s $code ]] || die "the block closed the shell"
  return "$(<"$code")"
}
