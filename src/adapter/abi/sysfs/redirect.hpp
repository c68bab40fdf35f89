// What the small library that redirects sysfs paths needs from the main one.
#pragma once

#include <cstddef>

// Writes the directory under which the stand-in files lie, `wanted` among them.
extern "C" __attribute__((visibility("default"))) bool urnic_locate_device_files(
    const char* wanted, char* root, size_t size) noexcept;
