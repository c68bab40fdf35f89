# shellcheck shell=bash
# Completes the command urnic, which itself says what may come next.
_urnic() {
  local typed=${COMP_WORDS[COMP_CWORD]} answer
  [[ $typed != = ]] || typed=
  mapfile -t answer < <("${1/#\~\//$HOME/}" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
  COMPREPLY=()
  case ${answer[0]-} in
  words)
    answer=("${answer[@]:1}")
    COMPREPLY=("${answer[@]%%:*}")
    ;;
  files)
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -f -- "$typed")
    ;;
  program)
    if declare -F _command_offset >/dev/null; then
      _command_offset "${answer[1]}"
    elif ((answer[1] == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$typed")
    else
      compopt -o default 2>/dev/null
    fi
    ;;
  esac
}
complete -F _urnic urnic
