#include "cli/completion.h"

#include <algorithm>

#include "base/error.h"
#include "cache/cache.h"

namespace preheat::cli {
namespace {

using Words = std::vector<std::string>;

// Bash splits words at : and =, so the line is split again here, and what it took for earlier words is cut off.
constexpr const char* kBash = R"sh(_preheat() {
  local line=${COMP_LINE:0:COMP_POINT} words word
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  local done=${words[-1]%"$2"} IFS=$'\n'
  COMPREPLY=()
  while read -r word; do
    if [[ -n $word ]]; then
      COMPREPLY+=("${word#"$done"}")
    else
      compopt -o filenames 2>/dev/null
      mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
    fi
  done < <(preheat __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _preheat preheat
)sh";

constexpr const char* kZsh = R"sh(#compdef preheat
_preheat() {
  local word
  preheat __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null | while read -r word; do
    if [[ -n $word ]]; then compadd -- "$word"; else _files; fi
  done
}
if [[ $funcstack[1] == _preheat ]]; then _preheat; else compdef _preheat preheat; fi
)sh";

constexpr const char* kFish = R"sh(function __preheat_complete
    set -l current (commandline -ct)
    for word in (preheat __complete (commandline -opc)[2..] "$current" 2>/dev/null)
        if test -n "$word"
            echo $word
        else
            __fish_complete_path "$current"
        end
    end
end
complete -c preheat -f -a '(__preheat_complete)'
)sh";

constexpr const char* kFiles = "";

Words stored_tags(const Words& typed) {
  SettingFlags flags;
  for (size_t i = 0; i + 2 < typed.size(); ++i) {
    if (typed[i] == "--cache" || typed[i] == "--config") flags[typed[i].substr(2)] = {typed[i + 1]};
  }
  Words tags;
  try {
    const Cache cache(read_settings(flags));
    for (const Store& store : cache.stores()) std::ranges::move(store.list_tags(), std::back_inserter(tags));
  } catch (const Error&) {
    // The command itself will say what is wrong.
  }
  return tags;
}

Words values_for(const std::string& flag, const std::string& form, const Words& typed) {
  if (flag == "--target" || flag == "--for") {
    return {"cpu",        "cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64", "cuda",
            "cuda:sm_80", "cuda:sm_86",    "cuda:sm_89",    "cuda:sm_90",    "cuda:sm_100", "cuda:sm_120"};
  }
  if (flag == "--tag") return stored_tags(typed);
  if (flag == "--library") return {"cublaslt"};
  if (form.find("FILE") != std::string::npos || form.ends_with(".json") || form == "DIR" || form == "URL")
    return {kFiles};
  Words choices;
  for (size_t start = 0; form.find('|') != std::string::npos && start <= form.size();
       start += choices.back().size() + 1)
    choices.push_back(form.substr(start, form.find('|', start) - start));
  return choices;
}

Words find_completions(const Words& typed, CompletionFlags (*flags_of)(const Definition&)) {
  const auto is_typed = [&](const std::string& word) {
    return std::ranges::count(all_commands(), word, &Definition::name) != 0;
  };
  const auto name = std::find_if(typed.begin(), typed.end() - 1, is_typed);
  Words words;
  if (name == typed.end() - 1) {
    for (const Definition& definition : all_commands()) {
      if (definition.summary != nullptr) words.emplace_back(definition.name);
    }
    return words;
  }
  const Definition& definition = *std::ranges::find(all_commands(), *name, &Definition::name);
  const CompletionFlags flags = flags_of(definition);
  if (const auto flag = flags.find(typed[typed.size() - 2]); flag != flags.end() && !flag->second.empty())
    return values_for(flag->first, flag->second, typed);
  if (typed.back().starts_with('-')) {
    for (const auto& [flag, form] : flags) {
      if (flag.starts_with("--")) words.push_back(flag);
    }
    return words;
  }
  if (definition.command == completion_command) return {"bash", "fish", "zsh"};
  if (definition.command != build_command && definition.command != set_weights_command) words = stored_tags(typed);
  words.emplace_back(kFiles);
  return words;
}

}  // namespace

void print_completions(const Words& words, CompletionFlags (*flags_of)(const Definition&)) {
  if (words.empty()) return;
  Words typed;
  std::string lead;  // of the last word, where it is --flag=value
  for (const std::string& word : words) {
    const size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    lead = equals == std::string::npos ? "" : word.substr(0, equals + 1);
    if (!lead.empty()) typed.push_back(word.substr(0, equals));
    typed.push_back(word.substr(lead.size()));
  }
  for (const std::string& word : find_completions(typed, flags_of)) {
    if (word.empty() || word.starts_with(typed.back())) fmt::print("{}\n", word.empty() ? "" : lead + word);
  }
}

void completion_command(const Arguments& arguments, Phases& /*phases*/) {
  if (arguments.json) fail(ErrorKind::invalid, "the script is for a shell to read; leave out --json");
  fmt::print("{}", arguments.reference == "bash" ? kBash : arguments.reference == "zsh" ? kZsh : kFish);
}

}  // namespace preheat::cli
