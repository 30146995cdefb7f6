//! User objects. The program, graphs, executable graphs and their unfinished launches hold references to them.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Weak};

use super::graph::Graph;
use super::prelude::*;
use crate::queue::Queue;

struct UserObject {
    handle: CUuserObject,
    destroy: unsafe extern "C" fn(*mut c_void),
    data: usize,
}

/// How many references one owner has to each object.
#[derive(Clone, Default)]
pub struct References(BTreeMap<CUuserObject, (Arc<UserObject>, u64)>);

static LIVE: Mutex<BTreeMap<CUuserObject, Weak<UserObject>>> = Mutex::new(BTreeMap::new());
static OF_PROGRAM: Mutex<References> = Mutex::new(References(BTreeMap::new()));

/// The destructor runs on another thread, since it may take a lock that this one holds.
impl Drop for UserObject {
    fn drop(&mut self) {
        static DESTRUCTORS: LazyLock<Arc<Queue>> = LazyLock::new(Queue::new);
        LIVE.lock().remove(&self.handle);
        let (destroy, data) = (self.destroy, self.data);
        // SAFETY: the program asked for this call.
        let run = move || thread::as_host_function(|| unsafe { destroy(data as *mut c_void) });
        DESTRUCTORS.submit(Vec::new(), move |before| (run(), before.clone()).1).poll();
    }
}

fn find(handle: CUuserObject) -> Result<Arc<UserObject>> {
    LIVE.lock().get(&handle).and_then(Weak::upgrade).ok_or(CUresult::INVALID_VALUE)
}

fn require_count(count: c_uint) -> Result {
    require(count as c_int > 0)
}

impl References {
    fn retain(&mut self, object: Arc<UserObject>, count: c_uint) {
        self.0.entry(object.handle).or_insert((object, 0)).1 += u64::from(count);
    }

    fn release(&mut self, handle: CUuserObject, count: c_uint) -> Result {
        require_count(count)?;
        let (_, held) = self.0.get_mut(&handle).ok_or(CUresult::INVALID_VALUE)?;
        *held = held.checked_sub(count.into()).ok_or(CUresult::INVALID_VALUE)?;
        if *held == 0 {
            self.0.remove(&handle);
        }
        Ok(())
    }
}

pub fn cuUserObjectCreate(
    out: Out<CUuserObject>,
    data: *mut c_void,
    destroy: CUhostFn,
    count: c_uint,
    flags: c_uint,
) -> Result {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC).and(require_count(count))?;
    let (handle, destroy) = (CUuserObject(handles::next_id()), destroy.ok_or(CUresult::INVALID_VALUE)?);
    let object = Arc::new(UserObject { handle, destroy, data: data as usize });
    LIVE.lock().insert(handle, Arc::downgrade(&object));
    OF_PROGRAM.lock().retain(object, count);
    out.set(handle)
}

pub fn cuUserObjectRetain(object: CUuserObject, count: c_uint) -> Result {
    require_count(count)?;
    find(object).map(|object| OF_PROGRAM.lock().retain(object, count))
}

pub fn cuUserObjectRelease(object: CUuserObject, count: c_uint) -> Result {
    OF_PROGRAM.lock().release(object, count)
}

pub fn cuGraphRetainUserObject(graph: Arc<Graph>, handle: CUuserObject, count: c_uint, flags: c_uint) -> Result {
    require(flags <= CU_GRAPH_USER_OBJECT_MOVE).and(require_count(count))?;
    let object = find(handle)?;
    if flags == CU_GRAPH_USER_OBJECT_MOVE {
        cuUserObjectRelease(handle, count)?;
    }
    graph.references.lock().retain(object, count);
    Ok(())
}

pub fn cuGraphReleaseUserObject(graph: Arc<Graph>, object: CUuserObject, count: c_uint) -> Result {
    graph.references.lock().release(object, count)
}
