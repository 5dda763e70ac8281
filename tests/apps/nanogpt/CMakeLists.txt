foreach(name train sample ranks)
    add_dependencies(test_apps_nanogpt_${name} nanogpt)
endforeach()

add_executable(write_logits write_logits.c)
target_link_libraries(write_logits PRIVATE nanogpt_parts reel::reel)

reel_add_python_test(apps/nanogpt/pytorch_checkpoints against_pytorch.py Checkpoints)
reel_add_python_test(apps/nanogpt/pytorch_gpt2 against_pytorch.py Gpt2)
