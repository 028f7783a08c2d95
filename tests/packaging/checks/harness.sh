# shellcheck shell=bash
# The assertions themselves.

fails_halfway() {
  false
  echo finished
}

# This uses no assertion to judge the assertions.
is_noticed() { # ASSERTION...
  local output status
  PATIENCE=0 capture with_errors "$@"
  ((status != 0)) || die "$* should have failed, but printed: $output"
}

the_assertions_notice_a_step_that_fails() {
  is_noticed quietly fails_halfway
  is_noticed prints finished fails_halfway
  is_noticed mentions finished fails_halfway
  is_noticed eventually prints finished fails_halfway
  is_noticed fails_with finished fails_halfway
  is_noticed prints '' false
  is_noticed mentions '' echo anything
  is_noticed fails_with anything echo anything
  is_noticed all_true /dev/null .
  is_noticed from_docs install no-such-block
}
