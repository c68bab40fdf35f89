#compdef urnic
# Completes the command urnic, which itself says what may come next.
local -a answer
answer=("${(@f)$(${~${(Q)words[1]}} complete -- "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
case $answer[1] in
words)
  compset -P 1 '--*='
  shift answer
  _describe urnic answer
  ;;
files)
  compset -P 1 '--*='
  _files
  ;;
program)
  shift $answer[2] words
  ((CURRENT -= answer[2]))
  _normal
  ;;
esac
