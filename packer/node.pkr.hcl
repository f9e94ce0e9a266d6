# Bakes Slurm's packages and the GPU tools into an image: no key, no gres.conf, no running service.
# The provisioners suit any builder. docs/admin/machine-images.md shows how to swap in your own source.
#
# There is no required_plugins block, because Packer 1.6 refuses one. Newer releases need
#   packer plugins install github.com/hashicorp/docker
#   packer plugins install github.com/hashicorp/ansible

variable "base_image" {
  type        = string
  description = "A local Docker image with systemd, sshd and Python 3."
}

variable "repository" {
  type    = string
  default = "gpuyard-node"
}

variable "tag" {
  type    = string
  default = "latest"
}

variable "playbook" {
  type        = string
  default     = ""
  description = "A playbook to run instead of the checkout's site.yml."
}

source "docker" "node" {
  image  = var.base_image
  pull   = false
  commit = true

  # The host's network has the right MTU, which Docker's default bridge may not.
  run_command = ["-d", "-i", "-t", "--network=host", "--entrypoint=/bin/sh", "--", "{{.Image}}"]
}

build {
  sources = ["source.docker.node"]

  provisioner "ansible" {
    playbook_file   = var.playbook != "" ? var.playbook : "${path.root}/../site.yml"
    user            = "root"
    extra_arguments = ["--extra-vars", "packer_build=true"]

    # Packer's SSH adapter has only an RSA key with SHA-1, and no SFTP of its own.
    ansible_env_vars = [
      "ANSIBLE_HOST_KEY_CHECKING=False",
      "ANSIBLE_SSH_ARGS=-o HostKeyAlgorithms=+ssh-rsa -o PubkeyAcceptedKeyTypes=+ssh-rsa -o UserKnownHostsFile=/dev/null",
      "ANSIBLE_SSH_TRANSFER_METHOD=piped",
      "ANSIBLE_PIPELINING=True",
      "ANSIBLE_PYTHON_INTERPRETER=auto_silent",
    ]
  }

  post-processor "docker-tag" {
    repository = var.repository
    tags       = [var.tag]
  }
}
