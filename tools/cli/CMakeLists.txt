find_package(CLI11 REQUIRED)

preheat_component(preheat_commands
  SOURCES build_command.cc build_project.cc build_steps.cc building.cc check_command.cc command_line.cc commands.cc
          completion.cc config_command.cc custom_op_file.cc doctor_command.cc explain_command.cc flags.cc
          inspect_command.cc inspect_model.cc json.cc keygen_command.cc listing.cc lock_file.cc ls_command.cc
          machine_gate.cc obtain.cc obtain_command.cc options.cc package_commands.cc parallel_options.cc
          pin_commands.cc pipeline_timeline.cc plan_facts.cc project_file.cc rank_facts.cc
          remotes.cc removal_commands.cc report/kernel_graph.cc report/page.cc run_command.cc
          serve_command.cc signals.cc stats_command.cc stores.cc strict_json.cc supplier.cc tag_command.cc tag_place.cc
          tensors.cc text.cc trace_file.cc transfer_commands.cc tune_command.cc tuner.cc tuning_file.cc variant_facts.cc
          verify_command.cc set_weights_command.cc training.cc
  USES preheat_build_api preheat_loader preheat_remote preheat_server_api preheat_tensor_files)
target_link_libraries(preheat_commands PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
foreach(file page.html page.css charts.js ranks.js page.js)
  preheat_embed(preheat_commands report/${file})
endforeach()
set_source_files_properties(command_line.cc PROPERTIES COMPILE_DEFINITIONS PREHEAT_VERSION="${PROJECT_VERSION}")

add_executable(preheat_cli main.cc)
target_link_libraries(preheat_cli PRIVATE preheat_commands)
set_target_properties(preheat_cli PROPERTIES OUTPUT_NAME preheat BUILD_RPATH "$ORIGIN/../lib")
add_dependencies(preheat_cli preheat_build preheat_network preheat_server)
