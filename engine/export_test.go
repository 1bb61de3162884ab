package engine

import "github.com/vkattn/vkattn/engine/internal/vk"

func systemWith(invoke vk.Invoker) system {
	s := nativeSystem()
	s.invoke = invoke
	return s
}

// OpenWith is Open with every Vulkan call going through invoke.
func OpenWith(invoke vk.Invoker, o Options) (*Device, error) { return systemWith(invoke).open(o) }

// BorrowWith is Borrow with every Vulkan call going through invoke.
func BorrowWith(invoke vk.Invoker, h Host, o Options) (*Device, error) {
	return systemWith(invoke).borrow(h, o)
}

// OpenFrom is Open with the loader looked for in library.
func OpenFrom(library string) (*Device, error) {
	return system{[]string{library}, vk.Native}.open(Options{})
}

// AsHost lets a device play the application: it returns its handles and its function table.
func (d *Device) AsHost() (Host, *vk.Table) {
	in := d.adapter.in
	return Host{
		APIVersion: in.version, Instance: in.handle, PhysicalDevice: d.adapter.handle,
		Device: d.handle, Enabled: d.enabled, Queue: d.queue, QueueFamily: d.family, QueueLock: d.queueLock,
	}, d.vk
}
