#include "base/error.h"
#include "cli/building.h"
#include "cli/json.h"
#include "cli/stores.h"
#include "cli/tensors.h"
#include "cli/text.h"
#include "tensor_files/checkpoint.h"

namespace preheat::cli {

void set_weights_command(const Arguments& arguments, Phases& /*phases*/) {
  const std::string& output = arguments.tuned_model;
  if (!output.ends_with(".onnx"))
    fail(ErrorKind::invalid, "{} cannot be a model's name; end it in .onnx", quote(output));
  const std::vector<HostTensor> tensors = read_checkpoint(arguments.weights_file);
  const WrittenModel written =
      open_build_library().set_weights(open_cache(arguments), arguments.reference, views_of(tensors), output);
  if (arguments.json) {
    return Json::object({{"output", output},
                         {"external_data", written.external_data},
                         {"replaced", Json::array(written.replaced)}})
        .print();
  }
  fmt::print("Wrote {}{}, with {} replaced.\n", printable(output),
             written.external_data ? " and " + printable(*written.external_data) : "",
             count_of(std::ssize(written.replaced), "initializer"));
}

}  // namespace preheat::cli
