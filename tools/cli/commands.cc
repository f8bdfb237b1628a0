#include "cli/commands.h"

namespace preheat::cli {
namespace {

constexpr Definition kCommands[] = {
    {"build", build_command, add_build_flags, "Compile a model into the store",
     "  preheat build resnet.onnx --tag resnet\n"
     "  preheat build bert.onnx --dim batch=1..8 --dim seq=1..512\n"
     "  preheat build bert.onnx --dim batch=1 --dim seq=128 --target cpu --target cuda:sm_90 -o bert.heat\n"
     "  preheat build -f preheat.json --remote s3://models --sign-key ci.key --push",
     Reach::remote},
    {"run", run_command, add_run_flags, "Run a program, building it first if need be",
     "  preheat run resnet --input image=cat.npy --outputs logits.safetensors\n"
     "  preheat run bert.onnx --inputs tokens.safetensors --require-hit\n"
     "  preheat run bert.heat --random-inputs --dim seq=128 --repeat 20 --json\n"
     "  preheat run bert.onnx --train train.json --inputs batch.safetensors --steps 10 --save-state state.safetensors",
     Reach::remote},
    {"inspect", inspect_command, add_inspect_flags, "Show a stored program, or what a model needs to be built",
     "  preheat inspect bert.onnx\n"
     "  preheat inspect bert --target cuda --json\n"
     "  preheat inspect bert --html bert.html\n"
     "  preheat inspect bert --for cuda:sm_89,driver=535",
     Reach::remote},
    {"explain", explain_command, add_reference_and_options, "Say whether a model would hit and, if not, what differs",
     "  preheat explain bert.onnx --dim seq=1..1024\n"
     "  preheat explain bert.onnx --target cuda:sm_90 --precision f16 --json"},
    {"check", check_command, add_check_flags, "Name the first node that differs from the interpreter, or turns NaN",
     "  preheat check bert.onnx --inputs tokens.safetensors\n"
     "  preheat check bert.onnx --dim batch=1 --dim seq=16 --target cuda --precision f16"},
    {"tune", tune_command, add_tune_flags, "Time each kernel's schedules on this machine, and keep the fastest",
     "  preheat tune resnet.onnx -o resnet-tuning.json\n"
     "  preheat tune bert.onnx --dim batch=1..8 --dim seq=1..512 --inputs tokens.safetensors -o h100.json"},
    {"set-weights", set_weights_command, add_set_weights_flags, "Write a copy of a model that has trained weights",
     "  preheat set-weights bert.onnx state.safetensors -o tuned.onnx"},
    {"ls", ls_command, add_ls_flags, "List what the stores hold",
     "  preheat ls\n"
     "  preheat ls --model 'bert*' --target cuda\n"
     "  preheat ls --untagged --unused-for 30d --json",
     Reach::remote},
    {"rm", rm_command, add_rm_flags, "Remove variants by tag, digest or model",
     "  preheat rm bert:old 3fa2b1c0\n"
     "  preheat rm bert.onnx --dry-run\n"
     "  preheat rm --model resnet.onnx"},
    {"tag", tag_command, add_tag_flags, "Move a tag, list its history, or roll it back",
     "  preheat tag bert:candidate bert:prod\n"
     "  preheat tag bert:prod --history\n"
     "  preheat tag bert:prod --rollback",
     Reach::remote},
    {"pin", pin_command, add_reference_and_picks, "Keep variants from gc and rm",
     "  preheat pin bert:prod\n"
     "  preheat pin bert.onnx --target cuda"},
    {"unpin", unpin_command, add_unpin_flags, "Release pinned variants",
     "  preheat unpin bert:prod\n"
     "  preheat unpin 3fa2b1c0"},
    {"gc", gc_command, add_gc_flags, "Free space: untagged before tagged, least recently used first, never pins",
     "  preheat gc --max-size 10G --dry-run\n"
     "  preheat gc --max-age 30d\n"
     "  preheat gc --remote /mnt/models --keep-last 5",
     Reach::remote},
    {"verify", verify_command, add_verify_flags, "Check every blob, reference and plan in the store",
     "  preheat verify\n"
     "  preheat verify --repair"},
    {"stats", stats_command, add_stats_flags, "Show hits, misses by cause, and the time and space saved",
     "  preheat stats\n"
     "  preheat stats --json --reset"},
    {"export", export_command, add_export_flags, "Write variants as one .heat package, which runs in place",
     "  preheat export bert -o bert.heat\n"
     "  preheat export bert.onnx --target cuda -o bert-gpu.heat"},
    {"import", import_command, add_import_flags, "Check a package and copy it into the store",
     "  preheat import bert.heat --tag bert"},
    {"push", push_command, add_push_flags, "Send a remote what it lacks of a program",
     "  preheat push bert --remote s3://models/prod --sign-key ci.key\n"
     "  preheat push -f preheat.lock --remote oci://registry.example.com/team/models",
     Reach::remote},
    {"pull", pull_command, add_pull_flags, "Fetch from a remote what this machine lacks, and check it",
     "  preheat pull bert --remote s3://models/prod --trusted-key ci.pub\n"
     "  preheat pull -f preheat.lock --remote /mnt/models --target cuda:sm_90",
     Reach::remote},
    {"keygen", keygen_command, add_keygen_flags, "Make a pair of keys, for --sign-key and --trusted-key",
     "  preheat keygen release"},
    {"serve", serve_command, add_serve_flags, "Serve a store, and build for clients",
     "  preheat serve --sign-key server.key\n"
     "  preheat serve --listen 0.0.0.0:8750 --write-token-file tokens.txt --remote s3://models",
     Reach::remote},
    {"doctor", doctor_command, nullptr, "Show what this machine can build and run, and how to mend what is missing",
     "  preheat doctor", Reach::remote},
    {"completion", completion_command, add_completion_flags, "Print the script that completes commands in a shell",
     "  preheat completion bash"},
    {"obtain", obtain_command, add_obtain_flags, nullptr, "", Reach::remote},
    {"config", config_command, nullptr, "Show each setting and where it comes from",
     "  preheat config\n"
     "  PREHEAT_MAX_SIZE=10G preheat config --json",
     Reach::remote},
};

}  // namespace

std::span<const Definition> all_commands() { return kCommands; }

void add_flags_of(const Definition& definition, CLI::App& app, Arguments& arguments) {
  if (definition.add_flags != nullptr) definition.add_flags(app, arguments);
  add_common_flags(app, arguments, definition.reach);
}

}  // namespace preheat::cli
