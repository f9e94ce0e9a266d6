---
# A prerun would install a copy of the collection, which then hides the checkout.
prerun: false
ansible:
  cfg:
    defaults:
      callback_result_format: yaml
      display_skipped_hosts: false
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/.dev
    GPUYARD_TEST_LAB: test-slurm-24-11
  playbooks:
    create: ../shared/create.yml
    converge: ../shared/converge.yml
    destroy: ../shared/destroy.yml
scenario:
  create_sequence: [create]
  converge_sequence: [create, converge]
  destroy_sequence: [destroy]
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
verifier:
  name: testinfra
  directory: ../../tests/cluster
  options:
    m: not baked_image and not changes and (${GPUYARD_MARKS:-slow or not slow})
    k: ${GPUYARD_TESTS:-test}
