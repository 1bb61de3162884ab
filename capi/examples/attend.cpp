// A Vulkan application that lends vkattn its device. It attends over its own buffers inside its
// own command buffer, for a prompt and then token by token, and checks every result on the CPU.
// With --validate it runs under the Khronos layer, and any message fails it.
#include <vkattn.h>
#include <vulkan/vulkan.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kQHeads = 8, kKVHeads = 2, kDim = 64, kPrompt = 70, kTokens = kPrompt + 4;
constexpr uint32_t kVersion = VK_API_VERSION_1_3;  // the most that we use; 1.1 is enough

void check(vkattn_result result) {
  if (result != VKATTN_OK) throw std::runtime_error(vkattn_last_error());
}

void check(VkResult result) {
  if (result < 0) throw std::runtime_error("Vulkan failed with " + std::to_string(result));
}

// A struct of vkattn's, with its defaults.
template <class T>
T defaults() {
  T value{};
  value.struct_size = sizeof value;
  return value;
}

// A struct of Vulkan's, with its defaults.
template <class T>
T defaults(VkStructureType type) {
  T value{};
  value.sType = type;
  return value;
}

std::atomic<int> validation_messages;

VKAPI_ATTR VkBool32 VKAPI_CALL report(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                                      const VkDebugUtilsMessengerCallbackDataEXT *data, void *) {
  std::fprintf(stderr, "%s\n", data->pMessage);
  validation_messages++;
  return VK_FALSE;
}

// Memory that both the CPU and the device see.
struct Buffer {
  VkBuffer buffer;
  VkDeviceMemory memory;
  VkDeviceSize bytes;
  float *floats;
};

// The application's own Vulkan objects.
class Application {
 public:
  explicit Application(bool validate) {
    create_instance(validate);
    choose_device();
    create_device();
    create_commands();
  }

  ~Application() {
    for (const Buffer &b : buffers_) {
      vkDestroyBuffer(device_, b.buffer, nullptr);
      vkFreeMemory(device_, b.memory, nullptr);
    }
    vkDestroyFence(device_, fence_, nullptr);
    vkDestroyCommandPool(device_, pool_, nullptr);
    vkDestroyDevice(device_, nullptr);
    if (messenger_) {
      auto destroy = vkGetInstanceProcAddr(instance_, "vkDestroyDebugUtilsMessengerEXT");
      reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(destroy)(instance_, messenger_, nullptr);
    }
    vkDestroyInstance(instance_, nullptr);
  }

  const vkattn_host &host() const { return host_; }

  Buffer create_buffer(size_t floats) {
    Buffer b{};
    b.bytes = floats * sizeof(float);
    auto info = defaults<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = b.bytes;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    check(vkCreateBuffer(device_, &info, nullptr, &b.buffer));

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device_, b.buffer, &needs);
    auto allocation = defaults<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
    allocation.allocationSize = needs.size;
    allocation.memoryTypeIndex = mappable_type(needs.memoryTypeBits);
    check(vkAllocateMemory(device_, &allocation, nullptr, &b.memory));
    check(vkBindBufferMemory(device_, b.buffer, b.memory, 0));
    check(vkMapMemory(device_, b.memory, 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void **>(&b.floats)));
    buffers_.push_back(b);
    return b;
  }

  VkCommandBuffer begin_frame() {
    check(vkResetCommandPool(device_, pool_, 0));
    auto info = defaults<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    check(vkBeginCommandBuffer(commands_, &info));
    return commands_;
  }

  void submit_frame_and_wait() {
    check(vkEndCommandBuffer(commands_));
    auto info = defaults<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    info.commandBufferCount = 1;
    info.pCommandBuffers = &commands_;
    {
      std::lock_guard<std::mutex> held(queue_mutex_);
      check(vkQueueSubmit(queue_, 1, &info, fence_));
    }
    check(vkWaitForFences(device_, 1, &fence_, VK_TRUE, UINT64_MAX));
    check(vkResetFences(device_, 1, &fence_));
  }

 private:
  void create_instance(bool validate) {
    auto application = defaults<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.apiVersion = kVersion;
    auto info = defaults<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &application;

    const char *layer = "VK_LAYER_KHRONOS_validation";
    const char *extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    const auto synchronization = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    auto checks = defaults<VkValidationFeaturesEXT>(VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT);
    checks.enabledValidationFeatureCount = 1;
    checks.pEnabledValidationFeatures = &synchronization;
    if (validate) {
      info.pNext = &checks;
      info.enabledLayerCount = 1;
      info.ppEnabledLayerNames = &layer;
      info.enabledExtensionCount = 2;
      info.ppEnabledExtensionNames = extensions;
    }
    check(vkCreateInstance(&info, nullptr, &instance_));
    if (!validate) return;

    auto listener = defaults<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
    listener.messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    listener.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
    listener.pfnUserCallback = report;
    auto create = vkGetInstanceProcAddr(instance_, "vkCreateDebugUtilsMessengerEXT");
    check(reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(create)(instance_, &listener, nullptr, &messenger_));
  }

  // Takes the first device, and its first queue family that computes.
  void choose_device() {
    uint32_t count = 1;
    check(vkEnumeratePhysicalDevices(instance_, &count, &physical_));
    if (count == 0) throw std::runtime_error("there is no Vulkan device");
    vkGetPhysicalDeviceQueueFamilyProperties(physical_, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    vkGetPhysicalDeviceQueueFamilyProperties(physical_, &count, families.data());
    while (!(families.at(family_).queueFlags & VK_QUEUE_COMPUTE_BIT)) family_++;
  }

  // Asks vkattn what is worth enabling, and tells it what was.
  void create_device() {
    host_.get_instance_proc_addr = reinterpret_cast<void (*)()>(vkGetInstanceProcAddr);
    host_.instance = instance_;
    host_.api_version = kVersion;
    host_.physical_device = physical_;
    check(vkattn_device_advise(&host_));

    uint32_t enabled = 0;
    auto enable = [&](uint32_t feature, VkBool32 &member) {
      member = (host_.features & feature) != 0;
      enabled |= host_.features & feature;
      return member;
    };
    auto features = defaults<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    auto chain = [&](auto &more) {
      more.pNext = features.pNext;
      features.pNext = &more;
    };
    enable(VKATTN_FEATURE_SHADER_INT64, features.features.shaderInt64);
    enable(VKATTN_FEATURE_SHADER_INT16, features.features.shaderInt16);
    auto storage = defaults<VkPhysicalDevice16BitStorageFeatures>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
    if (enable(VKATTN_FEATURE_STORAGE_BUFFER_16BIT_ACCESS, storage.storageBuffer16BitAccess)) chain(storage);
    auto half = defaults<VkPhysicalDeviceShaderFloat16Int8Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
    if (enable(VKATTN_FEATURE_SHADER_FLOAT16, half.shaderFloat16)) chain(half);
    auto lanes = defaults<VkPhysicalDeviceSubgroupSizeControlFeaturesEXT>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
    enable(VKATTN_FEATURE_SUBGROUP_SIZE_CONTROL, lanes.subgroupSizeControl);
    enable(VKATTN_FEATURE_COMPUTE_FULL_SUBGROUPS, lanes.computeFullSubgroups);
    if (lanes.subgroupSizeControl || lanes.computeFullSubgroups) chain(lanes);
    host_.features = enabled;  // the other advice would make it faster still

    const float priority = 1;
    auto queue = defaults<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = family_;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    auto info = defaults<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
    info.pNext = &features;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    info.enabledExtensionCount = host_.extension_count;
    info.ppEnabledExtensionNames = host_.extensions;
    check(vkCreateDevice(physical_, &info, nullptr, &device_));
    vkGetDeviceQueue(device_, family_, 0, &queue_);

    host_.device = device_;
    host_.queue = queue_;
    host_.queue_family = family_;
    host_.lock_queue = [](void *mutex) { static_cast<std::mutex *>(mutex)->lock(); };
    host_.unlock_queue = [](void *mutex) { static_cast<std::mutex *>(mutex)->unlock(); };
    host_.user = &queue_mutex_;
  }

  void create_commands() {
    auto pool = defaults<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    pool.queueFamilyIndex = family_;
    check(vkCreateCommandPool(device_, &pool, nullptr, &pool_));
    auto commands = defaults<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    commands.commandPool = pool_;
    commands.commandBufferCount = 1;
    check(vkAllocateCommandBuffers(device_, &commands, &commands_));
    auto fence = defaults<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO);
    check(vkCreateFence(device_, &fence, nullptr, &fence_));
  }

  uint32_t mappable_type(uint32_t allowed) const {
    const VkMemoryPropertyFlags wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical_, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
      if ((allowed >> i & 1) && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
    }
    throw std::runtime_error("there is no mappable memory");
  }

  VkInstance instance_{};
  VkDebugUtilsMessengerEXT messenger_{};
  VkPhysicalDevice physical_{};
  VkDevice device_{};
  uint32_t family_ = 0;
  VkQueue queue_{};
  std::mutex queue_mutex_;
  VkCommandPool pool_{};
  VkCommandBuffer commands_{};
  VkFence fence_{};
  std::vector<Buffer> buffers_;
  vkattn_host host_ = defaults<vkattn_host>();
};

// Closes a handle, and so all that it owns, at the end of a scope.
struct Owned {
  vkattn_handle handle;
  explicit Owned(vkattn_handle h = 0) : handle(h) {}
  Owned(const Owned &) = delete;
  ~Owned() {
    if (handle) vkattn_close(handle);
  }
};

// Makes a tensor of [kTokens, heads, kDim] over a buffer.
vkattn_tensor wrap(vkattn_device device, const Buffer &b, int heads) {
  auto range = defaults<vkattn_buffer>();
  range.buffer = reinterpret_cast<uint64_t>(b.buffer);
  range.bytes = static_cast<int64_t>(b.bytes);
  const int64_t shape[] = {kTokens, heads, kDim};
  vkattn_tensor tensor;
  check(vkattn_tensor_wrap(device, &range, VKATTN_TYPE_F32, shape, 3, &tensor));
  return tensor;
}

// Views some tokens of such a tensor.
vkattn_tensor rows(vkattn_tensor tensor, int heads, int first, int count) {
  const int64_t shape[] = {count, heads, kDim};
  vkattn_tensor view;
  check(vkattn_tensor_view(tensor, first * heads * kDim, shape, 3, &view));
  return view;
}

// Returns the largest difference of out from causal attention in double precision.
double largest_error(const float *q, const float *k, const float *v, const float *out) {
  double largest = 0;
  for (int row = 0; row < kTokens * kQHeads; row++) {
    const int token = row / kQHeads, kv_head = row % kQHeads / (kQHeads / kKVHeads);
    double total = 0, sums[kDim] = {};
    for (int key = 0; key <= token; key++) {
      const int at = (key * kKVHeads + kv_head) * kDim;
      double score = 0;
      for (int d = 0; d < kDim; d++) score += double(q[row * kDim + d]) * k[at + d];
      const double weight = std::exp(score / std::sqrt(kDim));
      total += weight;
      for (int d = 0; d < kDim; d++) sums[d] += weight * v[at + d];
    }
    for (int d = 0; d < kDim; d++) {
      const double error = std::abs(out[row * kDim + d] - sums[d] / total);
      largest = std::isnan(error) ? INFINITY : std::max(largest, error);
    }
  }
  return largest;
}

double attend(Application &app) {
  const Buffer q = app.create_buffer(kTokens * kQHeads * kDim), out = app.create_buffer(kTokens * kQHeads * kDim);
  const Buffer k = app.create_buffer(kTokens * kKVHeads * kDim), v = app.create_buffer(kTokens * kKVHeads * kDim);
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (const Buffer &b : {q, k, v, out}) std::generate_n(b.floats, b.bytes / sizeof(float), [&] { return uniform(random); });

  Owned lent;  // closed before the application destroys its device
  check(vkattn_device_borrow(&app.host(), nullptr, &lent.handle));
  const vkattn_device device = lent.handle;
  auto info = defaults<vkattn_device_info>();
  check(vkattn_device_describe(device, &info));
  std::printf("Device: %s\n", info.name);

  auto shape = defaults<vkattn_cache_config>();
  shape.layers = 1;
  shape.kv_heads = kKVHeads;
  shape.head_dim = kDim;
  shape.key_type = VKATTN_TYPE_F32;
  shape.blocks = 4;
  vkattn_cache cache;
  check(vkattn_cache_create(device, &shape, &cache));
  vkattn_sequence sequence;
  check(vkattn_sequence_create(cache, nullptr, nullptr, 0, &sequence));

  auto layer = defaults<vkattn_attention_config>();
  layer.q_heads = kQHeads;
  layer.kv_heads = kKVHeads;
  layer.head_dim = kDim;
  vkattn_attention attention;
  check(vkattn_attention_create(device, &layer, &attention));

  const vkattn_tensor all_q = wrap(device, q, kQHeads), all_out = wrap(device, out, kQHeads);
  const vkattn_tensor all_k = wrap(device, k, kKVHeads), all_v = wrap(device, v, kKVHeads);
  vkattn_recording recording;
  check(vkattn_recording_create(device, &recording));

  for (int32_t seen = 0, tokens = kPrompt; seen < kTokens; seen += tokens, tokens = 1) {
    auto step = defaults<vkattn_step>();
    step.count = 1;
    step.sequences = &sequence;
    step.tokens = &tokens;
    Owned batch;  // aborted, unless it is committed
    check(vkattn_batch_create(cache, &step, &batch.handle));
    auto planned = defaults<vkattn_plan_config>();
    planned.batch = batch.handle;
    vkattn_plan plan;
    check(vkattn_plan_create(attention, &planned, &plan));

    const Owned step_q{rows(all_q, kQHeads, seen, tokens)}, step_out{rows(all_out, kQHeads, seen, tokens)};
    const Owned step_k{rows(all_k, kKVHeads, seen, tokens)}, step_v{rows(all_v, kKVHeads, seen, tokens)};
    auto args = defaults<vkattn_forward_args>();
    args.q = step_q.handle;
    args.k = step_k.handle;
    args.v = step_v.handle;
    args.out = step_out.handle;
    check(vkattn_record_forward(recording, plan, &args));

    // Your own dispatches and render passes go before and after, with no barrier.
    check(vkattn_recording_encode(recording, app.begin_frame()));
    app.submit_frame_and_wait();
    check(vkattn_recording_complete(recording));
    check(vkattn_batch_commit(batch.handle));
    check(vkattn_recording_reset(recording));
  }
  return largest_error(q.floats, k.floats, v.floats, out.floats);
}

}  // namespace

int main(int argc, char **argv) try {
  const bool validate = argc == 2 && std::strcmp(argv[1], "--validate") == 0;
  if (argc > 1 && !validate) throw std::runtime_error("usage: attend [--validate]");
  double error;
  {
    Application app(validate);
    error = attend(app);
  }
  std::printf("A prompt of %d tokens, then %d more: the largest error is %.1e.\n", kPrompt, kTokens - kPrompt, error);
  if (error > 1e-5) throw std::runtime_error("that is over 1e-5");
  if (validation_messages > 0) throw std::runtime_error("the validation layer had messages");
  return 0;
} catch (const std::exception &failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
