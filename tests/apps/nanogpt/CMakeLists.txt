foreach(name train fine_tuning sample ranks)
    add_dependencies(test_apps_nanogpt_${name} nanogpt)
endforeach()

foreach(tool write_examples write_ids write_logits write_rendered)
    add_executable(${tool} ${tool}.c)
    target_link_libraries(${tool} PRIVATE nanogpt_parts reel::reel)
endforeach()

reel_add_python_test(apps/nanogpt/pytorch_checkpoints against_pytorch.py
    nanogpt_files model_folders families tokenizer_files chat_data)
reel_add_python_test(apps/nanogpt/pytorch_gpt2 against_pytorch.py real_gpt2)
