// What the small library that redirects sysfs paths needs from the main one.
#pragma once

#include <cstddef>

// Writes into `root` the daemon's directory, under which the path `wanted` is to be looked up.
extern "C" __attribute__((visibility("default"))) bool urnic_locate_device_files(
    const char* wanted, char* root, size_t size) noexcept;
